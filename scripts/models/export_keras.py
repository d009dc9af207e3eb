"""Convert a Keras 2 model with one input, for peers that read only ONNX: MODEL.h5 OUT.onnx."""

import sys

import tensorflow as tf
import tf2onnx
import tf_keras

if __name__ == "__main__":
    model = tf_keras.models.load_model(sys.argv[1], compile=False)
    signature = [tf.TensorSpec(model.input_shape, tf.float32, name="image")]
    function = tf.function(lambda image: model(image, training=False))
    tf2onnx.convert.from_function(function, signature, opset=17, output_path=sys.argv[2])
