/* Changes one field of a protobuf message at any depth, and keeps the lengths around it right. */
#include <string.h>

#include "fuzz/fuzz.h"
#include "quantscope/op.h"

constexpr int GROWTH = 32; /* bytes that a field may gain */

enum wire_type {
    VARINT = 0,
    FIXED64 = 1,
    BYTES = 2,
    FIXED32 = 5
};

struct field {
    const uint8_t *start, *content, *end;
    uint64_t tag, number; /* the number is a value or a length */
};

static bool read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        *value |= (uint64_t)(**at & 0x7f) << shift;
        if (*(*at)++ < 0x80)
            return true;
    }
    return false;
}

static void append_varint(GByteArray *out, uint64_t value)
{
    do {
        g_byte_array_append(out, &(uint8_t){(value & 0x7f) | (value > 0x7f ? 0x80 : 0)}, 1);
        value >>= 7;
    } while (value);
}

static void append_range(GByteArray *out, const uint8_t *start, const uint8_t *end)
{
    g_byte_array_append(out, start, (unsigned)(end - start));
}

static bool read_field(const uint8_t *at, const uint8_t *end, struct field *field)
{
    field->start = at;
    if (!read_varint(&at, end, &field->tag) || field->tag < 8)
        return false;
    unsigned type = field->tag & 7;
    if (type == FIXED32 || type == FIXED64)
        field->number = type == FIXED32 ? 4 : 8;
    else if ((type != VARINT && type != BYTES) || !read_varint(&at, end, &field->number))
        return false;
    if (type != VARINT && field->number > (uint64_t)(end - at))
        return false;
    field->content = at;
    field->end = type == VARINT ? at : at + field->number;
    return true;
}

/* Longer fields are likelier. False if the bytes are no message. */
static bool choose_field(const uint8_t *at, const uint8_t *end, uint64_t *random,
                         struct field *chosen)
{
    size_t total = 0;

    for (struct field field; at < end; at = field.end) {
        size_t weight;

        if (!read_field(at, end, &field))
            return false;
        weight = (size_t)MIN(field.end - field.start, 200);
        total += weight;
        if (fuzz_below(random, total) < weight)
            *chosen = field;
    }
    return total > 0;
}

static void change_bytes(const struct field *field, uint64_t *random, GByteArray *out)
{
    g_autofree char *text = g_strndup((const char *)field->content, field->number);
    size_t size = field->number;
    int64_t number;

    if (qs_op_find(text)) {
        const char *op = fuzz_op_name(random);

        g_byte_array_append(out, (const uint8_t *)op, (unsigned)strlen(op));
        return;
    }
    append_range(out, field->content, field->end);
    if (size > 0 && size % sizeof number == 0 && fuzz_below(random, 2)) {
        uint8_t *at = out->data + fuzz_below(random, size / sizeof number) * sizeof number;

        memcpy(&number, at, sizeof number);
        number = fuzz_integer(random, number);
        memcpy(at, &number, sizeof number);
        return;
    }
    g_byte_array_set_size(out, (unsigned)size + GROWTH);
    g_byte_array_set_size(out, (unsigned)LLVMFuzzerMutate(out->data, size, size + GROWTH));
}

static bool change_message(const uint8_t *start, const uint8_t *end, uint64_t *random,
                           GByteArray *out);

static void change_field(const struct field *field, uint64_t *random, GByteArray *out)
{
    g_autoptr(GByteArray) content = g_byte_array_new();

    append_varint(out, field->tag);
    if ((field->tag & 7) == VARINT) {
        append_varint(out, (uint64_t)fuzz_integer(random, (int64_t)field->number));
    } else if ((field->tag & 7) == BYTES) {
        if (!change_message(field->content, field->end, random, content))
            change_bytes(field, random, content);
        append_varint(out, content->len);
        g_byte_array_append(out, content->data, content->len);
    } else {
        append_range(out, field->content, field->end);
        LLVMFuzzerMutate(out->data + out->len - field->number, field->number, field->number);
    }
}

static bool change_message(const uint8_t *start, const uint8_t *end, uint64_t *random,
                           GByteArray *out)
{
    size_t action = fuzz_below(random, 16);
    struct field field = {};

    if (!choose_field(start, end, random, &field))
        return false;
    append_range(out, start, action == 0 ? field.end : field.start);
    /* 0 repeats the field, and 1 drops it. */
    if (action == 0)
        append_range(out, field.start, field.end);
    else if (action > 1)
        change_field(&field, random, out);
    append_range(out, field.end, end);
    return true;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    g_autoptr(GByteArray) out = g_byte_array_new();
    uint64_t random = seed;

    if (fuzz_below(&random, 16) == 0 || !change_message(data, data + size, &random, out) ||
        out->len == 0 || out->len > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    memcpy(data, out->data, out->len);
    return out->len;
}
