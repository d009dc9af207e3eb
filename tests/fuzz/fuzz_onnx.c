/* The input is an ONNX file. */
#include "fuzz/fuzz.h"

const char fuzz_name[] = "onnx";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_write(data, size);
    fuzz_model();
    return 0;
}
