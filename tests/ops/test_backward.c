/* Every backward function against finite differences, in both layouts. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "exec/machine.h"
#include "exec/tape.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"
#include "support/support.h"

constexpr float NUDGE = 0.004F;
constexpr int PROBES = 24; /* elements of each input */

/* Inputs are separated by spaces: "2x3" is random floats, "+2x3" positive ones, ">2x3" ones above
 * 1 and "<2x3" ones between -1 and 1. "~1,2" is a list of floats, "=1,2" one that is not
 * differentiated, "#1,2" one of integers, and "#1,2:2x1" the same in a shape. "?2x3" is booleans,
 * and "-" is omitted. Attributes are JSON. */
struct example {
    const char *op, *inputs, *attrs;
    size_t outputs;
};

static const struct example examples[] = {
    {"Conv", "2x3x6x5 4x3x3x3 4", "{'pads':[1,1,1,1]}", 1},
    {"Conv", "2x16x9x6 20x16x3x3 20", "{'pads':[1,1,1,1]}", 1},
    {"Conv", "3x17x14x13 16x17x3x3", "{'pads':[2,0,1,1]}", 1},
    {"Conv", "1x70x7x8 17x70x3x3", "{'pads':[0,2,1,0]}", 1},
    {"Conv", "2x4x8x7 6x2x3x2 6", "{'strides':[2,3],'group':2,'auto_pad':'SAME_UPPER'}", 1},
    {"Conv", "2x4x8x7 6x2x3x2", "{'dilations':[2,3],'group':2,'pads':[1,0,2,5]}", 1},
    {"Conv", "2x5x4x3 7x5x1x1 7", "{}", 1},
    {"Conv", "2x5x4x4 7x5x1x1", "{'strides':[2,2]}", 1},
    {"Conv", "1x2x3x3 2x2x1x1", "{'pads':[1,1,1,1]}", 1},
    {"Conv", "2x18x6x7 18x1x3x3 18", "{'group':18,'pads':[1,1,1,1]}", 1},
    {"Conv", "2x5x8x7 5x1x5x3 5", "{'group':5,'pads':[2,1,1,1],'strides':[2,2]}", 1},
    {"Conv", "2x3x5x5 6x1x3x3", "{'group':3}", 1},
    {"Conv", "2x3x11 4x3x3 4", "{'strides':[2],'pads':[1,1]}", 1},
    {"ConvTranspose", "2x4x3x4 4x3x3x2 6", "{'strides':[2,2],'group':2,'pads':[1,0,0,1]}", 1},
    {"ConvTranspose", "1x3x3x3 3x2x2x2", "{'strides':[2,2],'output_padding':[1,1]}", 1},
    {"ConvTranspose", "1x16x5x5 16x16x3x3", "{'pads':[1,1,1,1]}", 1},
    {"Gemm", "3x5 4x5 4", "{'transB':1}", 1},
    {"Gemm", "5x3 5x4 3x1", "{'transA':1,'alpha':0.5,'beta':2.0}", 1},
    {"MatMul", "2x3x5 5x4 4", "{}", 1},
    {"MatMul", "2x1x3x5 3x5x4", "{}", 1},
    {"MatMul", "5 2x5x4", "{}", 1},
    {"MatMul", "2x3x5 5", "{}", 1},
    {"Einsum", "2x3x4 2x5x4", "{'equation':'bik,bjk->bij'}", 1},
    {"Einsum", "3x3x4 1x2", "{'equation':'iij,ik->k'}", 1},
    {"Einsum", "2x3x4", "{'equation':'...j->j'}", 1},
    {"Add", "2x3x4x5 2x3x4x5", "{}", 1},
    {"Add", "2x3x4x5 3x1x1", "{}", 1},
    {"Sum", "2x3x4 4 3x1", "{}", 1},
    {"Mean", "2x3x4 4 3x1", "{}", 1},
    {"Sub", "3x1 2x3x4", "{}", 1},
    {"Mul", "2x3x4x5 2x3x1x1", "{}", 1},
    {"Div", "2x3x4 +3x1", "{}", 1},
    {"Pow", "+2x3x4 4", "{}", 1},
    {"Pow", "2x3x4 =2", "{}", 1},
    {"Pow", "2x3x4 #3", "{}", 1},
    {"PRelu", "2x3x4 3x1", "{}", 1},
    {"Min", "2x3x4 4 3x1", "{}", 1},
    {"Max", "2x3x4 2x3x4", "{}", 1},
    {"Where", "?3x4 2x3x4 4", "{}", 1},
    {"Clip", "2x3x4 =-0.5 +1", "{}", 1},
    {"Gelu", "2x3x4", "{'approximate':'tanh'}", 1},
    {"Celu", "2x3x4", "{'alpha':2.0}", 1},
    {"Sqrt", "+2x3x4", "{}", 1},
    {"Log", "+2x3x4", "{}", 1},
    {"Reciprocal", "+2x3x4", "{}", 1},
    {"Cast", "2x3x4", "{'to':1}", 1},
    {"CastLike", "2x3x4 1", "{}", 1},
    {"Reshape", "2x3x4x5 #2,3,20", "{}", 1},
    {"Reshape", "2x3x4x5 #6,-1,2", "{}", 1},
    {"Squeeze", "2x3x1x4 #2", "{}", 1},
    {"Unsqueeze", "2x3x4 #1", "{}", 1},
    {"Transpose", "2x3x4x5", "{'perm':[0,3,1,2]}", 1},
    {"Expand", "2x3x1 #2,2,3,4", "{}", 1},
    {"Tile", "2x3x4 #1,2,3", "{}", 1},
    {"DepthToSpace", "2x8x2x3", "{'blocksize':2}", 1},
    {"SpaceToDepth", "2x3x4x2", "{'blocksize':2}", 1},
    {"Pad", "2x3x4 #0,1,2,0,1,-1 1", "{}", 1},
    {"Pad", "2x3x4 #0,1,2,0,1,1", "{'mode':'reflect'}", 1},
    {"Slice", "2x3x7 #0,6 #2,0 #1,2 #1,-2", "{}", 1},
    {"Split", "2x5x4 #2,3", "{'axis':1}", 2},
    {"Concat", "2x3x4 2x1x4 2x2x4", "{'axis':1}", 1},
    {"Gather", "2x5x3 #4,0,4,-2:2x2", "{'axis':1}", 1},
    {"GatherElements", "2x3x2 #0,2,1,2:2x1x2", "{'axis':1}", 1},
    {"GatherND", "2x3x4 #1,2,0,0:2x2", "{}", 1},
    {"Resize", "2x3x3x4 - =1,1,2,2", "{}", 1},
    {"Resize", "2x3x3x7 - - #2,3,5,4", "{'mode':'linear'}", 1},
    {"Resize", "1x2x4x4 - =1,1,1.5,2", "{'mode':'cubic'}", 1},
    {"MaxPool", "2x3x6x5", "{'kernel_shape':[3,3],'strides':[2,2],'pads':[1,1,1,1]}", 1},
    {"AveragePool", "2x3x6x5", "{'kernel_shape':[3,2],'strides':[2,1],'pads':[1,1,1,0]}", 1},
    {"AveragePool", "2x3x6x6",
     "{'kernel_shape':[3,3],'strides':[2,2],'pads':[1,1,1,1],'count_include_pad':1,'ceil_mode':1}",
     1},
    {"ReduceSum", "2x3x4x5 #1,3", "{'keepdims':0}", 1},
    {"ReduceMean", "2x3x4x5 #2,3", "{'keepdims':0}", 1},
    {"ReduceMax", "2x3x4x5 #1", "{}", 1},
    {"ReduceMin", "2x3x4x5 #-1", "{'keepdims':0}", 1},
    {"ReduceL2", "2x3x4 #2", "{}", 1},
    {"Softmax", "2x3x4", "{'axis':1}", 1},
    {"LpNormalization", "2x3x4", "{'p':1}", 1},
    {"BatchNormalization", "2x3x4x2 3 3 3 +3", "{}", 1},
    {"InstanceNormalization", "2x3x4x2 3 3", "{}", 1},
    {"GroupNormalization", "2x4x3x2 4 4", "{'num_groups':2}", 1},
    {"LayerNormalization", "2x3x8 8 8", "{}", 1},
    {"LayerNormalization", "2x3x4 3x4", "{'axis':1}", 1},
    {"RMSNormalization", "2x3x8 8", "{}", 1},
    {"LRN", "2x6x3x2", "{'size':4,'alpha':0.5}", 1},
    {"Tan", "<2x3x4", "{}", 1},
    {"Asin", "<2x3x4", "{}", 1},
    {"Acos", "<2x3x4", "{}", 1},
    {"Atanh", "<2x3x4", "{}", 1},
    {"Log1p", "<2x3x4", "{}", 1},
    {"Acosh", ">2x3x4", "{}", 1},
    {"Shrink", "2x3x4", "{'lambd':1.0,'bias':0.3}", 1},
    {"Mod", "2x3x4 ~0.737,-1.313,2.117,-0.911", "{'fmod':1}", 1},
    {"Mod", "2x3x4 ~0.737,-1.313,2.117,-0.911", "{}", 1},
    {"ReduceProd", "2x3x4x2 #1", "{'keepdims':0}", 1},
    {"ReduceProd", "~2,0,3,0,0,5,1,2,-3:3x3 #1", "{}", 1},
    {"ReduceLogSum", "+2x3x4 #1", "{}", 1},
    {"CumSum", "2x3x4 #1", "{}", 1},
    {"CumSum", "2x3x4 #-1", "{'exclusive':1,'reverse':1}", 1},
    {"TopK", "2x5x3 #2", "{'axis':1}", 1},
    {"TopK", "2x3x5 #3", "{'largest':0}", 1},
    {"Range", "~0.5: ~4: ~0.8:", "{}", 1},
    {"OneHot", "#0,2,-1,7:2x2 #3 2", "{'axis':1}", 1},
    {"ScatterElements", "2x3x2 #0,2,0,1,1,2,1,2:2x2x2 2x2x2", "{'axis':1,'reduction':'none'}", 1},
    {"ScatterElements", "2x3x2 #0,2,0,1,1,2,1,2:2x2x2 2x2x2", "{'axis':1,'reduction':'add'}", 1},
    {"ScatterElements", "2x3x2 #0,2,0,1,1,2,1,2:2x2x2 2x2x2", "{'axis':1,'reduction':'mul'}", 1},
    {"ScatterElements", "2x3x2 #0,2,0,1,1,2,1,2:2x2x2 2x2x2", "{'axis':1,'reduction':'max'}", 1},
    {"ScatterElements", "2x3x2 #0,2,0,1,1,2,1,2:2x2x2 2x2x2", "{'axis':1,'reduction':'min'}", 1},
    {"ScatterND", "3x2x4 #2,0,2:3x1 3x2x4", "{'reduction':'mul'}", 1},
    {"ScatterND", "3x2x4 #2,1,0,-1:2x2 2x4", "{}", 1},
    {"RotaryEmbedding", "2x2x3x8 5x4 5x4 #0,1,2,4,1,1:2x3", "{}", 1},
    {"RotaryEmbedding", "2x3x12 2x3x2 2x3x2",
     "{'num_heads':2,'interleaved':1,'rotary_embedding_dim':4}", 1},
    {"GridSample", "2x3x6x7 ~-0.93,0.21,0.37,-0.56,0.95,0.92,-1.06,0.73:2x1x2x2", "{}", 1},
    {"GridSample", "2x3x6x7 <2x3x2x2", "{'mode':'cubic'}", 1},
    {"GridSample", "1x2x6x5 ~-1.3,0.27,0.37,-1.13,0.9,0.92:1x1x3x2",
     "{'mode':'cubic','padding_mode':'reflection','align_corners':1}", 1},
    {"GridSample", "1x2x3x3 ~-1.3,0.21,0.5,-0.56:1x2x1x2",
     "{'mode':'nearest','padding_mode':'border'}", 1},
    {"RoiAlign", "2x2x6x7 =0.5,1,6,5,-2,2,3,9,1,1,2,2:3x4 #1,0,1",
     "{'output_height':2,'output_width':3}", 1},
};

static struct qs_shape parse_shape(const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, "x", -1);
    struct qs_shape shape = {};

    for (; parts[shape.rank]; shape.rank++)
        shape.dim[shape.rank] = g_ascii_strtoull(parts[shape.rank], nullptr, 10);
    return shape;
}

static struct qs_tensor *parse_list(const char *text, enum qs_dtype dtype)
{
    g_auto(GStrv) halves = g_strsplit(text, ":", 2);
    g_auto(GStrv) parts = g_strsplit(halves[0], ",", -1);
    struct qs_shape shape = halves[1] ? parse_shape(halves[1]) : *SHAPE(g_strv_length(parts));
    struct qs_tensor *tensor = qs_tensor_new(dtype, &shape, &test_error);

    for (size_t i = 0; parts[i]; i++)
        qs_tensor_put(tensor, i, g_ascii_strtod(parts[i], nullptr));
    return tensor;
}

/* Distinct values, further from each other and from the usual kinks than a nudge reaches. */
static struct qs_tensor *spaced_values(const char *text, size_t input)
{
    struct qs_shape shape = parse_shape(text + !g_ascii_isdigit(*text));
    struct qs_tensor *tensor =
        qs_tensor_new(*text == '?' ? QS_BOOL : QS_FLOAT, &shape, &test_error);
    size_t count = qs_tensor_count(tensor);

    for (size_t i = 0; i < count; i++) {
        double place = (double)((i * 73 + input * 31) % 191);
        double value = (place - 95) * 0.04 + 0.01 * (double)(input % 3 + 1);

        if (*text == '+' || *text == '>')
            value = fabs(value) + (*text == '+' ? 0.5 : 1.5);
        qs_tensor_put(tensor, i, *text == '?' ? i % 3 : *text == '<' ? value / 5 : value);
    }
    return tensor;
}

static void set_attrs(struct qs_node *node, const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_auto_t *attrs = json_loads(quoted, 0, nullptr);
    const char *name;
    json_t *value;

    assert_non_null(attrs);
    json_object_foreach (attrs, name, value) {
        int64_t list[QS_MAX_RANK];

        for (size_t i = 0; i < json_array_size(value); i++)
            list[i] = json_integer_value(json_array_get(value, i));
        if (json_is_array(value))
            qs_attr_set_ints(node, name, list, json_array_size(value));
        else if (json_is_string(value))
            qs_attr_set_text(node, name, json_string_value(value));
        else if (json_is_real(value))
            qs_attr_set_float(node, name, (float)json_real_value(value));
        else
            qs_attr_set_int(node, name, json_integer_value(value));
    }
}

/* One node, whose inputs are values 0 on and whose outputs follow them. */
struct trial {
    const struct example *example;
    struct qs_graph *graph;
    struct qs_program *program;
    struct qs_machine *machine;
    struct qs_tensor *inputs[8];
    bool varies[8];
    size_t input_count;
    bool channels_last;
};

static void build(struct trial *t)
{
    g_auto(GStrv) words = g_strsplit(t->example->inputs, " ", -1);
    int values[10];

    t->graph = qs_graph_new("trial");
    t->input_count = g_strv_length(words);
    for (size_t i = 0; i < t->input_count + t->example->outputs; i++)
        values[i] = qs_graph_add_value(t->graph, "value", nullptr);
    for (size_t i = 0; i < t->input_count; i++) {
        char kind = words[i][0];

        t->varies[i] = strchr("+<>~", kind) || g_ascii_isdigit(kind);
        if (kind == '-')
            values[i] = QS_NONE;
        else if (strchr("#=~", kind))
            t->inputs[i] = parse_list(words[i] + 1, kind == '#' ? QS_INT64 : QS_FLOAT);
        else
            t->inputs[i] = spaced_values(words[i], i);
    }
    set_attrs(qs_graph_add_node(t->graph, "node", qs_op_find(t->example->op), values,
                                t->input_count, values + t->input_count, t->example->outputs),
              t->example->attrs);
    t->program = qs_program_new(t->graph);
    t->machine = qs_machine_new(t->program);
}

/* The sum of the outputs times fixed random numbers, which are also the seeds for a tape. */
static double loss(const struct trial *t, struct qs_tape *tape)
{
    double sum = 0;

    qs_machine_clear(t->machine);
    for (size_t i = 0; i < t->input_count; i++) {
        struct qs_tensor like = t->inputs[i] ? *t->inputs[i] : (struct qs_tensor){};

        like.channels_last = t->channels_last && like.shape.rank >= 3;
        if (t->inputs[i])
            qs_tensor_assign(qs_machine_define(t->machine, (int)i, &like, &test_error),
                             t->inputs[i]);
    }
    assert_ok(qs_machine_run(t->machine, 0, 1, nullptr, &test_error) == 0);
    for (int value = (int)t->input_count; value < (int)t->graph->value_count; value++) {
        g_autoptr(qs_tensor) output =
            qs_tensor_copy(qs_machine_value(t->machine, value), &test_error);
        g_autoptr(qs_tensor) seed = test_random(&output->shape, 1, (uint64_t)value);

        for (size_t i = 0; i < qs_tensor_count(output); i++)
            sum += qs_tensor_get(output, i) * qs_tensor_get(seed, i);
        if (tape)
            assert_ok(qs_tape_seed(tape, value, seed, &test_error) == 0);
    }
    return sum;
}

static void check_input(const struct trial *t, size_t input, const struct qs_tensor *gradient)
{
    size_t count = qs_tensor_count(gradient);
    size_t probes = MIN(count, PROBES);
    /* Products are exact at any distance, and their long sums would drown a small nudge. */
    float nudge = qs_op_find(t->example->op)->linear ? 1 : NUDGE;
    uint64_t random = 1;
    double signal = 0;
    double noise = 0;

    for (size_t probe = 0; probe < probes; probe++) {
        size_t i = qs_stratified(probe, probes, count, &random);
        float *element = (float *)t->inputs[input]->data + i;
        float original = *element;
        double slope;

        *element = original + nudge;
        slope = loss(t, nullptr);
        *element = original - nudge;
        slope = (slope - loss(t, nullptr)) / (2 * nudge);
        *element = original;
        signal += slope * slope;
        noise += pow(slope - qs_tensor_get(gradient, i), 2);
    }
    if (!(noise <= 1e-5 * signal + 1e-7))
        fail_msg("%s %s %s: input %zu is off by %g in %g", t->example->op, t->example->inputs,
                 t->example->attrs, input, sqrt(noise), sqrt(signal));
}

static void check_example(const struct example *example, bool channels_last)
{
    struct trial t = {.example = example, .channels_last = channels_last};

    build(&t);
    struct qs_tape *tape = qs_tape_new(t.machine);
    for (size_t i = 0; i < t.input_count; i++)
        if (t.varies[i])
            qs_tape_want(tape, (int)i);
    loss(&t, tape);
    assert_ok(qs_tape_backward(tape, &test_error) == 0);
    for (size_t i = 0; i < t.input_count; i++) {
        g_autoptr(qs_tensor) gradient =
            t.varies[i] ? qs_tensor_copy(qs_tape_gradient(tape, (int)i), &test_error) : nullptr;

        if (gradient)
            check_input(&t, i, gradient);
    }
    for (size_t i = 0; i < t.input_count; i++)
        qs_tensor_free(t.inputs[i]);
    qs_tape_free(tape);
    qs_machine_free(t.machine);
    qs_program_free(t.program);
    qs_graph_free(t.graph);
}

static bool has_gradient(const struct qs_op *op)
{
    return op->backward && op->backward != qs_zero_backward;
}

/* An op with no example of its own is tried on one tensor, so none can be left out. */
static void gradients_match_finite_differences(void **)
{
    for (const struct qs_op *const *op = qs_ops; *op; op++) {
        struct example plain = {(*op)->name, "2x3x4", "{}", 1};

        for (int layout = 0; has_gradient(*op) && layout < 2; layout++) {
            bool found = false;

            for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
                if (strcmp(examples[i].op, plain.op) == 0) {
                    check_example(&examples[i], layout);
                    found = true;
                }
            }
            if (!found || *op == &qs_op_gelu || *op == &qs_op_softmax ||
                *op == &qs_op_lp_normalization)
                check_example(&plain, layout);
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++)
        assert_true(has_gradient(qs_op_find(examples[i].op)));
}

/* Attention alone has no entry: it never runs, as the rewrites spell it out. */
static void every_op_has_a_gradient_or_says_that_it_has_none(void **)
{
    g_autoptr(GString) none = g_string_new("");

    for (const struct qs_op *const *op = qs_ops; *op; op++) {
        if (!(*op)->backward && *op != &qs_op_attention)
            fail_msg("%s needs a backward function, or qs_zero_backward", (*op)->name);
        if ((*op)->backward == qs_zero_backward)
            g_string_append_printf(none, "%s ", (*op)->name);
    }
    assert_string_equal(none->str,
                        "And ArgMax ArgMin Ceil ConstantOfShape Equal EyeLike Floor Greater "
                        "GreaterOrEqual Hardmax IsInf IsNaN Less LessOrEqual NonMaxSuppression "
                        "NonZero Not Or Round Shape Sign Size Xor ");
}

/* Takes a gradient back through y = op(x) + x, which must give the seed if it succeeds. */
static int reverse_beside(const struct qs_op *op)
{
    g_autoptr(qs_graph) graph = qs_graph_new("beside");
    g_autoptr(qs_tensor) x = test_random(SHAPE(3), 1, 1);
    int input = test_input(graph, "x", &x->shape);
    int inner = test_node(graph, "inner", op, &input, 1);
    int output = test_node(graph, "y", &qs_op_add, LIST(int, inner, input));
    g_autoptr(qs_machine) machine = qs_machine_alone(graph);
    struct qs_tape *tape = qs_tape_new(machine);

    qs_tape_want(tape, input);
    assert_ok(qs_machine_put(machine, input, x, &test_error) == 0);
    assert_ok(qs_machine_run(machine, 0, 2, nullptr, &test_error) == 0);
    assert_ok(qs_tape_seed(tape, output, x, &test_error) == 0);
    int rc = qs_tape_backward(tape, &test_error);
    if (rc == 0)
        assert_memory_equal(qs_tape_gradient(tape, input)->data, x->data, qs_tensor_bytes(x));
    qs_tape_free(tape);
    g_clear_pointer(&machine, qs_machine_free);
    return rc;
}

static void a_missing_gradient_names_its_node(void **)
{
    struct qs_op unfinished = qs_op_floor;

    assert_ok(reverse_beside(&qs_op_floor) == 0);
    unfinished.backward = nullptr;
    assert_int_equal(reverse_beside(&unfinished), -1);
    assert_mentions(test_error.message, "node 'inner' (Floor): the op has no backward function");
}

/* y = quantize(x) + x, at a value inside the grid and one beyond each end. */
static void check_quantizer(bool pass_clipped, const float *expected)
{
    g_autoptr(qs_graph) graph = qs_graph_new("quantizer");
    g_autoptr(qs_tensor) x = qs_tensor_of(QS_FLOAT, 1, 3, (float[]){-3, 0.6F, 9});
    g_autoptr(qs_tensor) seed = qs_tensor_of(QS_FLOAT, 1, 3, (float[]){1, 10, 100});
    int input = test_input(graph, "x", &x->shape);
    int rounded = test_node(graph, "rounded", &qs_op_quantize, &input, 1);
    int output = test_node(graph, "y", &qs_op_add, LIST(int, rounded, input));
    g_autoptr(qs_machine) machine = qs_machine_alone(graph);
    struct qs_tape *tape = qs_tape_new(machine);
    float by_scale = 0;

    qs_quantize_node_set_grid(&graph->nodes[0], &(struct qs_grid){0.5F, 2, 0, 15, QS_INT});
    if (pass_clipped)
        qs_quantize_node_pass_clipped(&graph->nodes[0]);
    qs_tape_want(tape, input);
    qs_tape_collect(tape, 0, (struct qs_sums){.scale = &by_scale});
    assert_ok(qs_machine_put(machine, input, x, &test_error) == 0);
    assert_ok(qs_machine_run(machine, 0, 2, nullptr, &test_error) == 0);
    for (int pass = 1; pass <= 2; pass++) {
        assert_ok(qs_tape_seed(tape, output, seed, &test_error) == 0);
        assert_ok(qs_tape_backward(tape, &test_error) == 0);
        assert_memory_equal(qs_tape_gradient(tape, input)->data, expected, 3 * sizeof *expected);
        assert_near(by_scale, (float)pass * (-2 + 10 * (1 - 1.2F) + 100 * 13), 1e-3);
    }
    qs_tape_free(tape);
    g_clear_pointer(&machine, qs_machine_free);
}

static void quantizers_pass_gradients_straight_through(void **)
{
    check_quantizer(false, (float[]){1, 20, 100});
    check_quantizer(true, (float[]){2, 20, 200});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(every_op_has_a_gradient_or_says_that_it_has_none),
        cmocka_unit_test(a_missing_gradient_names_its_node),
        cmocka_unit_test(quantizers_pass_gradients_straight_through),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
