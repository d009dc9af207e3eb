/* Changed bytes seldom leave valid JSON, so this changes whole values. */
#include <math.h>
#include <string.h>

#include "fuzz/fuzz.h"
#include "io/json.h"

constexpr int GROWTH = 32; /* bytes that a string may gain */

/* Where a value stands: under a key of an object, or at an index of an array. */
struct place {
    json_t *container, *value;
    const char *key;
    size_t index;
};

static void add_places(GArray *places, json_t *container)
{
    struct place place = {.container = container};

    json_object_foreach (container, place.key, place.value)
        g_array_append_val(places, place);
    json_array_foreach (container, place.index, place.value)
        g_array_append_val(places, place);
}

static GArray *list_places(json_t *root)
{
    GArray *places = g_array_new(false, false, sizeof(struct place));

    add_places(places, root);
    for (unsigned i = 0; i < places->len; i++)
        add_places(places, g_array_index(places, struct place, i).value);
    return places;
}

static struct place any_place(const GArray *places, uint64_t *random)
{
    return g_array_index(places, struct place, fuzz_below(random, places->len));
}

/* One with the same key, if there is any. */
static struct place similar_place(const GArray *places, const char *key, uint64_t *random)
{
    size_t start = fuzz_below(random, places->len);

    for (size_t i = 0; i < places->len; i++) {
        struct place place = g_array_index(places, struct place, (start + i) % places->len);

        if (g_strcmp0(place.key, key) == 0)
            return place;
    }
    return any_place(places, random);
}

static void replace(const struct place *place, json_t *value)
{
    if (place->key)
        json_object_set_new(place->container, place->key, value);
    else
        json_array_set_new(place->container, place->index, value);
}

static json_t *change_text(const char *text)
{
    size_t size = strlen(text);
    g_autofree char *copy = g_malloc0(size + GROWTH + 1);

    memcpy(copy, text, size + 1);
    copy[LLVMFuzzerMutate((uint8_t *)copy, size, size + GROWTH)] = '\0';
    return qs_json_text(copy);
}

static json_t *odd_value(uint64_t *random)
{
    json_auto_t *values =
        json_loads("[null, true, false, 0, -1, 0.5, 1e300, \"\", \"nan\", \"inf\","
                   " [], [0], [[]], [null], [-7, 1, 2, 3], {}]",
                   0, nullptr);

    return json_deep_copy(json_array_get(values, fuzz_below(random, json_array_size(values))));
}

static json_t *change_value(const struct place *place, uint64_t *random)
{
    const json_t *value = place->value;
    const json_t *inner = json_object_get(value, "json");
    g_autofree char *text = inner ? json_dumps(inner, JSON_ENCODE_ANY) : nullptr;

    if (json_is_integer(value))
        return json_integer(fuzz_integer(random, json_integer_value(value)));
    if (json_is_real(value))
        return json_real(ldexp((double)fuzz_integer(random, 1), (int)fuzz_below(random, 8) - 4));
    if (json_is_boolean(value))
        return json_boolean(json_is_false(value));
    if (g_strcmp0(place->key, "op") == 0)
        return json_string(fuzz_op_name(random));
    if (text || json_is_string(value))
        return change_text(text ? text : json_string_value(value));
    return odd_value(random);
}

static void graft(const struct place *place, const struct place *donor)
{
    if (place->key && donor->key)
        json_object_set_new(place->container, donor->key, json_deep_copy(donor->value));
    else
        json_array_insert_new(place->container, place->index, json_deep_copy(donor->value));
}

static void change(const GArray *places, const GArray *donors, uint64_t *random)
{
    struct place place = any_place(places, random);
    struct place donor = any_place(donors, random);

    switch (fuzz_below(random, 8)) {
    case 0:
        if (place.key)
            json_object_del(place.container, place.key);
        else
            json_array_remove(place.container, place.index);
        break;
    case 1:
        graft(&place, fuzz_below(random, 2) ? &donor : &place);
        break;
    case 2:
        replace(&place, odd_value(random));
        break;
    case 3:
    case 4:
        replace(&place, json_deep_copy(similar_place(donors, place.key, random).value));
        break;
    default:
        replace(&place, change_value(&place, random));
    }
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t capacity, unsigned seed)
{
    json_auto_t *root = json_loadb((const char *)data, size, 0, nullptr);
    json_auto_t *donor =
        other == data ? json_incref(root) : json_loadb((const char *)other, other_size, 0, nullptr);
    g_autoptr(GArray) places = list_places(root);
    g_autoptr(GArray) donors = list_places(donor);
    uint64_t random = seed;

    if (places->len == 0 || donors->len == 0)
        return 0;
    change(places, donors, &random);
    g_autofree char *text = json_dumps(root, JSON_COMPACT);
    size = text ? strlen(text) : 0;
    if (size == 0 || size > capacity)
        return 0;
    memcpy(out, text, size);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    return LLVMFuzzerCustomCrossOver(data, size, data, size, data, capacity, seed);
}
