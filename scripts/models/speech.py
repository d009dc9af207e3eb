"""Whisper's log-mel features of sentences spoken by espeak-ng: speech MODEL OUT.npy SENTENCE..."""

import subprocess
import sys
import tempfile
import wave

import numpy as np
from transformers import WhisperFeatureExtractor

VOICES = ("en-us", "en-gb+f3", "en-gb-scotland", "en-us+f2")


def speak(text: str, voice: str, rate: int) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".wav") as scratch:
        subprocess.run(["espeak-ng", "-v", voice, "-w", scratch.name, "--", text], check=True)
        with wave.open(scratch.name) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
            length = len(sound) * rate // file.getframerate()
    return np.fft.irfft(np.fft.rfft(sound), length) * length / len(sound)


if __name__ == "__main__":
    extractor = WhisperFeatureExtractor.from_pretrained(sys.argv[1])
    rate = extractor.sampling_rate
    sounds = [speak(text, VOICES[i % len(VOICES)], rate) for i, text in enumerate(sys.argv[3:])]
    np.save(sys.argv[2], extractor(sounds, sampling_rate=rate, return_tensors="np").input_features)
