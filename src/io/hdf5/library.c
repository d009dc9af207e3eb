#include "io/hdf5/library.h"

#include <pthread.h>

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;

void qs_h5_lock(void)
{
    pthread_mutex_lock(&library_lock);
}

void qs_h5_unlock(void)
{
    pthread_mutex_unlock(&library_lock);
}

void qs_h5_prepare(void)
{
    /* The library's exit handler would close files under a thread that is still writing. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

static hid_t short_float_type(size_t exponent_bits)
{
    hid_t type = H5Tcopy(H5T_IEEE_F32LE);
    size_t mantissa_bits = 15 - exponent_bits;

    H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, ((size_t)1 << (exponent_bits - 1)) - 1);
    return type;
}

static hid_t boolean_type(void)
{
    hid_t type = H5Tenum_create(H5T_STD_I8LE);

    H5Tenum_insert(type, "FALSE", &(int8_t){});
    H5Tenum_insert(type, "TRUE", &(int8_t){1});
    return type;
}

hid_t qs_h5_type(enum qs_element element)
{
    const hid_t standard[QS_ELEMENT_COUNT] = {
        [QS_U8] = H5T_STD_U8LE,    [QS_I8] = H5T_STD_I8LE,   [QS_U16] = H5T_STD_U16LE,
        [QS_I16] = H5T_STD_I16LE,  [QS_U32] = H5T_STD_U32LE, [QS_I32] = H5T_STD_I32LE,
        [QS_U64] = H5T_STD_U64LE,  [QS_I64] = H5T_STD_I64LE, [QS_F32] = H5T_IEEE_F32LE,
        [QS_F64] = H5T_IEEE_F64LE,
    };

    if (element == QS_F16 || element == QS_BF16)
        return short_float_type(element == QS_F16 ? 5 : 8);
    return element == QS_B8 ? boolean_type() : H5Tcopy(standard[element]);
}

static herr_t note_cause(unsigned depth, const H5E_error2_t *entry, void *context)
{
    struct qs_h5_cause *cause = context;

    if (depth == 0 && entry->desc) {
        cause->not_found = entry->min_num == H5E_NOTFOUND;
        g_strlcpy(cause->text, entry->desc, sizeof cause->text);
    }
    return 0;
}

struct qs_h5_cause qs_h5_cause(void)
{
    struct qs_h5_cause cause = {.text = "unknown cause"};

    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note_cause, &cause);
    return cause;
}
