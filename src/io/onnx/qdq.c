#include "io/onnx/qdq.h"

#include <math.h>

#include "base/memory.h"

constexpr int PER_TENSOR_OPSET = 10;
constexpr int INTEGER_CLIP_OPSET = 12;
constexpr int PER_AXIS_OPSET = 13;
constexpr int WIDE_AND_BLOCKED_OPSET = 21;

static const struct storage {
    enum qs_onnx_type type;
    int bits;
    int32_t lowest, highest;
} storages[] = {
    {QS_ONNX_UINT4, 4, 0, 15},           {QS_ONNX_INT4, 4, -8, 7},
    {QS_ONNX_UINT8, 8, 0, UINT8_MAX},    {QS_ONNX_INT8, 8, INT8_MIN, INT8_MAX},
    {QS_ONNX_UINT16, 16, 0, UINT16_MAX}, {QS_ONNX_INT16, 16, INT16_MIN, INT16_MAX},
};

static const struct storage *const widest = &storages[G_N_ELEMENTS(storages) - 1];

enum qs_onnx_type qs_code_type(int format, int32_t lowest, int32_t highest, int least_bits)
{
    const struct storage *storage = storages;

    if (format != QS_INT)
        return (enum qs_onnx_type)qs_formats[format]->onnx_type;
    while (storage < widest &&
           (storage->bits < least_bits || lowest < storage->lowest || highest > storage->highest))
        storage++;
    return storage->type;
}

static const struct storage *storage_of(enum qs_onnx_type type)
{
    const struct storage *storage = storages;

    while (storage < widest && storage->type != type)
        storage++;
    return storage;
}

/* The format other than integers that is stored as a type, or nullptr. */
static const struct qs_format *format_of(enum qs_onnx_type type)
{
    const struct qs_format *const *format = qs_formats;

    while (*format && (*format)->onnx_type != (int)type)
        format++;
    return *format;
}

int qs_code_bits(enum qs_onnx_type type)
{
    return format_of(type) ? format_of(type)->bits : storage_of(type)->bits;
}

/* Only blocked products have kernels for 4 bits; elsewhere narrow codes run fastest as bytes. */
enum qs_onnx_type qs_weight_type(const struct qs_fit *fit)
{
    return qs_code_type(fit->format, fit->lowest, fit->highest, fit->blocks > 1 ? 4 : 8);
}

static const char *write_codes(struct qs_builder *builder, const char *stem, const char *suffix,
                               enum qs_onnx_type type, const struct qs_shape *shape,
                               const void *codes, bool bytes_each)
{
    const struct qs_format *uneven = format_of(type);
    const char *name = qs_builder_name(builder, stem, suffix);
    size_t count = qs_shape_count(shape);
    size_t bits = (size_t)qs_code_bits(type);
    uint8_t *bytes = qs_builder_keep(builder, g_malloc0(qs_divide_up(count * bits, 8)));

    for (size_t i = 0; i < count; i++) {
        int32_t value = bytes_each ? ((const int8_t *)codes)[i] : ((const int16_t *)codes)[i];
        unsigned code = (uneven ? uneven->stored(value) : (uint32_t)value) & ((1U << bits) - 1);

        bytes[i * bits / 8] |= (uint8_t)(code << (i * bits % 8));
        if (bits == 16)
            bytes[2 * i + 1] = (uint8_t)(code >> 8);
    }
    qs_builder_initializer(builder, name, (int)type, shape, bytes);
    return name;
}

static const char *write_code(struct qs_builder *builder, const char *stem, const char *suffix,
                              enum qs_onnx_type type, int32_t code)
{
    return write_codes(builder, stem, suffix, type, &(struct qs_shape){},
                       (int16_t[]){(int16_t)code}, false);
}

static const char *write_floats(struct qs_builder *builder, const char *stem, const char *suffix,
                                const struct qs_shape *shape, const float *values)
{
    const char *name = qs_builder_name(builder, stem, suffix);

    qs_builder_initializer(builder, name, QS_ONNX_FLOAT, shape, values);
    return name;
}

/* A node that reads a tensor and two parameters. Gives its output. */
static const char *write_with(struct qs_builder *builder, const char *op_type, const char *input,
                              const char *const parameters[2], const char *output)
{
    g_autofree char *name = g_strconcat(output, ".", op_type, nullptr);

    qs_builder_node(builder, name, op_type,
                    (const char *[]){input, parameters[0], parameters[1], nullptr},
                    (const char *[]){output, nullptr});
    return output;
}

/* QuantizeLinear saturates only at the ends of the type. */
static bool needs_clip(const struct qs_activation *activation)
{
    const struct storage *storage = storage_of(activation->type);

    return activation->grid.format == QS_INT && (activation->grid.lowest > storage->lowest ||
                                                 activation->grid.highest < storage->highest);
}

int qs_activation_opset(const struct qs_activation *activation)
{
    if (activation->grid.format != QS_INT)
        return qs_formats[activation->grid.format]->onnx_opset;
    if (qs_code_bits(activation->type) > 8)
        return WIDE_AND_BLOCKED_OPSET;
    return needs_clip(activation) ? INTEGER_CLIP_OPSET : PER_TENSOR_OPSET;
}

void qs_write_activation(struct qs_builder *builder, const struct qs_activation *activation,
                         const char *input, const char *output)
{
    const struct qs_grid *grid = &activation->grid;
    const char *parameters[2];
    const char *bounds[2];

    parameters[0] = qs_builder_scalar(builder, output, ".scale", grid->scale);
    parameters[1] = write_code(builder, output, ".zero_point", activation->type, grid->zero_point);
    if (needs_clip(activation) && !activation->clips_codes) {
        bounds[0] = qs_builder_scalar(builder, output, ".low", qs_grid_value(grid, grid->lowest));
        bounds[1] = qs_builder_scalar(builder, output, ".high", qs_grid_value(grid, grid->highest));
        input = write_with(builder, "Clip", input, bounds,
                           qs_builder_name(builder, output, ".clipped"));
    }
    input = write_with(builder, "QuantizeLinear", input, parameters,
                       qs_builder_name(builder, output, ".codes"));
    if (needs_clip(activation) && activation->clips_codes) {
        bounds[0] = write_code(builder, output, ".low", activation->type, grid->lowest);
        bounds[1] = write_code(builder, output, ".high", activation->type, grid->highest);
        input = write_with(builder, "Clip", input, bounds,
                           qs_builder_name(builder, output, ".clipped"));
    }
    write_with(builder, "DequantizeLinear", input, parameters, output);
}

int qs_weight_opset(const struct qs_fit *fit)
{
    if (fit->blocks > 1 || qs_code_bits(qs_weight_type(fit)) != 8)
        return WIDE_AND_BLOCKED_OPSET;
    return MAX(qs_formats[fit->format]->onnx_opset,
               fit->scale_rows > 1 ? PER_AXIS_OPSET : PER_TENSOR_OPSET);
}

/* Blocked scales have the shape of the weight matrix, with one entry for each block of inputs. */
static void write_weight_grid(struct qs_builder *builder, const struct qs_parameters *layer,
                              const char *parameters[2])
{
    const struct qs_fit *fit = layer->fit;
    size_t rows = fit->blocks > 1 ? fit->row_count : fit->scale_rows;
    bool rows_last = fit->blocks > 1 && layer->rows->axis == 1;
    struct qs_shape shape = {fit->blocks > 1 ? 2 : rows > 1,
                             {rows_last ? fit->blocks : rows, rows_last ? rows : fit->blocks}};
    float *scales = qs_builder_keep(builder, g_new(float, rows * fit->blocks));
    g_autofree int16_t *zero_points = g_new0(int16_t, rows * fit->blocks);

    for (size_t row = 0; row < rows; row++) {
        for (size_t block = 0; block < fit->blocks; block++) {
            size_t from = row % fit->scale_rows * fit->blocks + block;
            size_t to = rows_last ? block * rows + row : row * fit->blocks + block;

            scales[to] = fit->scales[from];
            zero_points[to] = fit->zero_points[from];
        }
    }
    parameters[0] = write_floats(builder, layer->name, ".weight.scale", &shape, scales);
    parameters[1] = write_codes(builder, layer->name, ".weight.zero_point", qs_weight_type(fit),
                                &shape, zero_points, false);
}

static void write_weight_axis(struct qs_builder *builder, const struct qs_parameters *layer)
{
    if (layer->fit->blocks > 1) {
        qs_builder_int(builder, "axis", 1 - layer->rows->axis);
        qs_builder_int(builder, "block_size", (int64_t)layer->fit->block_size);
    } else if (layer->fit->scale_rows > 1) {
        qs_builder_int(builder, "axis", layer->rows->axis);
    }
}

const char *qs_write_weight(struct qs_builder *builder, const struct qs_parameters *layer)
{
    const struct qs_shape *shape = &layer->weight->shape;
    const char *output = qs_builder_name(builder, layer->name, ".dequantized_weight");
    const char *parameters[2];
    const char *codes;

    write_weight_grid(builder, layer, parameters);
    if (layer->float_weight) {
        float *values = qs_builder_keep(builder, g_new(float, qs_shape_count(shape)));

        layer->weight->decoder->decode(layer->weight->decoder, 0, SIZE_MAX, values);
        const char *floats = write_floats(builder, layer->name, ".weight.float", shape, values);
        codes = write_with(builder, "QuantizeLinear", floats, parameters,
                           qs_builder_name(builder, layer->name, ".weight.codes"));
        write_weight_axis(builder, layer);
    } else {
        codes = write_codes(builder, layer->name, ".weight.codes", qs_weight_type(layer->fit),
                            shape, layer->fit->codes, layer->fit->bits <= 8);
    }
    write_with(builder, "DequantizeLinear", codes, parameters, output);
    write_weight_axis(builder, layer);
    return output;
}

/* Fused kernels ignore the bias's own scale and assume this one. */
static float bias_scale(const struct qs_parameters *layer, size_t row)
{
    return layer->input_scale * layer->fit->scales[row % layer->fit->scale_rows];
}

static bool has_bias(const struct qs_fit *fit)
{
    for (size_t row = 0; row < fit->row_count; row++)
        if (fit->bias[row] != 0)
            return true;
    return false;
}

bool qs_bias_is_integer(const struct qs_parameters *layer)
{
    const struct qs_fit *fit = layer->fit;

    if (layer->input_scale == 0 || fit->blocks > 1)
        return !has_bias(fit);
    for (size_t row = 0; row < fit->row_count; row++) {
        double level = (double)fit->bias[row] / bias_scale(layer, row);

        if (!(fabs(level) < INT32_MAX && fabs(level - rint(level)) <= 1e-6 * fabs(level)))
            return false;
    }
    return true;
}

const char *qs_write_bias(struct qs_builder *builder, const struct qs_parameters *layer)
{
    const struct qs_fit *fit = layer->fit;
    struct qs_shape shape = {1, {fit->row_count}};
    struct qs_shape grid_shape = {fit->scale_rows > 1, {fit->row_count}};
    const char *parameters[2];

    if (!has_bias(fit))
        return nullptr;
    if (!qs_bias_is_integer(layer))
        return write_floats(builder, layer->name, ".bias.float", &shape, fit->bias);
    int32_t *codes =
        qs_builder_keep(builder, g_new0(int32_t, 2 * fit->row_count)); /* then zero points */
    float *scales = qs_builder_keep(builder, g_new(float, fit->row_count));
    for (size_t row = 0; row < fit->row_count; row++) {
        scales[row] = bias_scale(layer, row);
        codes[row] = (int32_t)rint((double)fit->bias[row] / scales[row]);
    }
    const char *name = qs_builder_name(builder, layer->name, ".bias.codes");
    parameters[0] = write_floats(builder, layer->name, ".bias.scale", &grid_shape, scales);
    parameters[1] = qs_builder_name(builder, layer->name, ".bias.zero_point");
    qs_builder_initializer(builder, name, QS_ONNX_INT32, &shape, codes);
    qs_builder_initializer(builder, parameters[1], QS_ONNX_INT32, &grid_shape,
                           codes + fit->row_count);
    name = write_with(builder, "DequantizeLinear", name, parameters,
                      qs_builder_name(builder, layer->name, ".dequantized_bias"));
    if (fit->scale_rows > 1)
        qs_builder_int(builder, "axis", 0);
    return name;
}

/* Gather takes no 4-bit type, so such codes are counted from their lowest and paired in bytes. */
static const char *write_pairs(struct qs_builder *builder, const char *stem,
                               const struct qs_fit *fit, struct qs_shape shape)
{
    const char *name = qs_builder_name(builder, stem, ".codes");
    size_t half = shape.dim[1] /= 2;
    uint8_t *bytes = qs_builder_keep(builder, g_malloc(qs_shape_count(&shape)));

    for (size_t i = 0; i < shape.dim[0] * half; i++) {
        size_t low = i / half * 2 * half + i % half;

        bytes[i] = (uint8_t)((qs_fit_code(fit, low) - fit->lowest) |
                             (qs_fit_code(fit, low + half) - fit->lowest) << 4);
    }
    qs_builder_initializer(builder, name, QS_ONNX_UINT8, &shape, bytes);
    return name;
}

struct qs_coded_table qs_write_table(struct qs_builder *builder, const char *name,
                                     const struct qs_tensor *constant)
{
    const struct qs_fit *fit = qs_fit_of(constant);
    const struct qs_shape *shape = &constant->shape;
    enum qs_onnx_type type = qs_code_type(fit->format, fit->lowest, fit->highest, 8);
    struct qs_coded_table table = {.has_row_scales = fit->scale_rows > 1,
                                   .packed = fit->highest - fit->lowest < 16 && shape->rank == 2 &&
                                             shape->dim[1] % 2 == 0};
    /* The grid has the rank of the table, or of one row, so that it broadcasts. */
    struct qs_shape grid = {.rank = shape->rank - !table.has_row_scales};
    g_autofree int16_t *zero_points = g_new(int16_t, fit->scale_rows * fit->blocks);
    bool any = false;

    for (int axis = 0; axis < grid.rank; axis++)
        grid.dim[axis] = axis == grid.rank - 1 ? fit->blocks : axis ? 1 : fit->scale_rows;
    for (size_t i = 0; i < fit->scale_rows * fit->blocks; i++) {
        zero_points[i] = (int16_t)(fit->zero_points[i] - (table.packed ? fit->lowest : 0));
        any |= zero_points[i] != 0;
    }
    table.codes = table.packed ? write_pairs(builder, name, fit, *shape)
                               : write_codes(builder, name, ".codes", type, shape, fit->codes,
                                             fit->bits <= 8);
    table.scales = write_floats(builder, name, ".scale", &grid, fit->scales);
    if (any)
        table.zero_points =
            write_codes(builder, name, ".zero_point", type, &grid, zero_points, false);
    if (fit->blocks > 1) {
        int64_t *blocks = qs_builder_keep(builder, g_new(int64_t, shape->dim[1]));

        for (size_t column = 0; column < shape->dim[1]; column++)
            blocks[column] = (int64_t)(column / fit->block_size);
        table.blocks = qs_builder_name(builder, name, ".blocks");
        qs_builder_initializer(builder, table.blocks, QS_ONNX_INT64,
                               &(struct qs_shape){1, {shape->dim[1]}}, blocks);
    }
    return table;
}

/* The scale or zero point of each gathered code. */
static const char *gather_grid(struct qs_builder *builder, const struct qs_coded_table *table,
                               const char *part, const char *indices)
{
    if (table->has_row_scales)
        part = qs_builder_step(builder, part, "Gather", part, indices);
    if (table->blocks) {
        part = qs_builder_step(builder, part, "Gather", part, table->blocks);
        qs_builder_int(builder, "axis", -1);
    }
    return part;
}

/* DequantizeLinear cannot have a scale for each of indices of any shape, so this is arithmetic. */
const char *qs_write_rows(struct qs_builder *builder, const struct qs_coded_table *table,
                          const char *indices)
{
    const char *stem = table->codes;
    const char *codes = qs_builder_cast(
        builder, qs_builder_step(builder, stem, "Gather", table->codes, indices), QS_ONNX_FLOAT);

    if (table->packed) {
        const char *base = qs_builder_scalar(builder, stem, ".base", 16);
        const char *high = qs_builder_step(builder, stem, "Div", codes, base);

        high = qs_builder_step(builder, stem, "Floor", high, nullptr);
        const char *upper = qs_builder_step(builder, stem, "Mul", high, base);
        const char *low = qs_builder_step(builder, stem, "Sub", codes, upper);
        codes = qs_builder_step(builder, stem, "Concat", low, high);
        qs_builder_int(builder, "axis", -1);
    }
    if (table->zero_points) {
        const char *zeros = gather_grid(builder, table, table->zero_points, indices);

        codes = qs_builder_step(builder, stem, "Sub", codes,
                                qs_builder_cast(builder, zeros, QS_ONNX_FLOAT));
    }
    return qs_builder_step(builder, stem, "Mul", codes,
                           gather_grid(builder, table, table->scales, indices));
}
