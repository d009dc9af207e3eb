/* Finding the preprocessing that a model was trained with: a common convention if one fits, or else
 * a gain and an offset for each channel. */
#include <math.h>

#include "analysis/preprocessing.h"

/* A mismatch is the mean over the channels of the squared residuals. Other pictures than those of
 * the training give up to about 0.4; a scale that is wrong by a factor of two adds 0.5. */
constexpr double SUSPECT_MISMATCH = 0.35;
constexpr double PLAUSIBLE_MISMATCH = 0.5;
constexpr double UNLIKELY_MISMATCH = 0.7;
constexpr double GROSS_MISMATCH = 1.0;
constexpr int CONVINCING_RATIO = 3;
constexpr double CONVINCING_TOP1_GAIN = 0.25;
constexpr int SOLVER_ROUNDS = 5;
constexpr double SOLVER_DAMPING = 0.003;
constexpr int LOPSIDED_RATIO = 5;
constexpr int COLOUR_CHANNELS = 4;

/* The commonest first. They are for values from 0 to 255. */
static const struct qs_preprocessing conventions[] = {
    {1, 1, {}, {1}},
    {1, 1.0 / 255, {}, {1}},
    {3, 1.0 / 255, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}, /* ImageNet */
    {1, 1.0 / 255, {0.5}, {0.5}},
    {3, 1, {123.68, 116.779, 103.939}, {1, 1, 1}},                   /* Caffe */
    {3, 1.0 / 255, {0.4914, 0.4822, 0.4465}, {0.247, 0.243, 0.262}}, /* CIFAR-10 */
    {1, 1.0 / 255, {0.1307}, {0.3081}},                              /* MNIST */
};

struct candidate {
    struct qs_preprocessing preprocessing;
    double mismatch;
};

char *qs_preprocessing_text(const struct qs_preprocessing *p)
{
    GString *text = g_string_new(nullptr);
    bool shifts = false;

    for (size_t c = 0; c < p->channels; c++)
        shifts = shifts || p->mean[c] != 0 || p->std[c] != 1;
    if (p->channels && p->scale != 1)
        g_string_printf(text, p->scale < 1 ? "--scale 1/%g " : "--scale %g ",
                        p->scale < 1 ? 1 / p->scale : p->scale);
    for (size_t c = 0; shifts && c < p->channels; c++)
        g_string_append_printf(text, "%s%g", c ? "," : "--mean ", p->mean[c]);
    for (size_t c = 0; shifts && c < p->channels; c++)
        g_string_append_printf(text, "%s%g", c ? "," : " --std ", p->std[c]);
    if (!text->len)
        g_string_append(text, "no preprocessing");
    return g_strchomp(g_string_free(text, false));
}

/* The inverse hyperbolic sine keeps one odd channel from outweighing all others. */
static double mismatch_of(const double *residuals, size_t channels)
{
    double sum = 0;
    size_t speaking = 0;

    for (size_t c = 0; c < channels; c++) {
        sum += pow(asinh(residuals[2 * c]), 2) + pow(residuals[2 * c + 1], 2);
        speaking += residuals[2 * c + 1] != 0;
    }
    return sum / (double)MAX(speaking, 1);
}

/* By the labels, the mismatch is the share of samples that the float model gets wrong. */
static int weigh(struct qs_reference *w, struct candidate *candidate, struct qs_error *err)
{
    g_autofree double *residuals = g_new(double, 2 * w->channels + 1);
    double top1;

    if (w->value == QS_NONE) {
        if (qs_reference_top1(w, &candidate->preprocessing, &top1, err) < 0)
            return -1;
        candidate->mismatch = 1 - top1;
        return 0;
    }
    if (qs_reference_residuals(w, &candidate->preprocessing, residuals, err) < 0)
        return -1;
    candidate->mismatch = mismatch_of(residuals, w->channels);
    return 0;
}

static double stored_value(const struct qs_study *study, size_t channel, double seen)
{
    struct qs_affine map = qs_preprocessing_map(&study->preprocessing, channel);

    return (seen - map.offset) / map.gain;
}

/* What the stored values must be multiplied by to run from 0 to 255; 0 if they are no pixels. */
static double pixel_scale(const struct qs_reference *w, const struct qs_statistics *input)
{
    double low = INFINITY;
    double high = 0;

    for (size_t c = 0; c < input->channel_count; c++) {
        low = MIN(low, stored_value(w->study, c, input->channels[c].min));
        high = MAX(high, stored_value(w->study, c, input->channels[c].max));
    }
    return low < -0.01 || high > 255.5 ? 0 : high < 1.01 ? 255 : 1;
}

static int try_conventions(struct qs_reference *w, const struct qs_statistics *input,
                           struct candidate *best, struct qs_error *err)
{
    double scale = pixel_scale(w, input);

    best->mismatch = INFINITY;
    /* Samples that are no pixels may still have been preprocessed twice. */
    for (size_t i = 0; i < (scale ? G_N_ELEMENTS(conventions) : 1); i++) {
        struct candidate candidate = {conventions[i], 0};

        if (conventions[i].channels > 1 && conventions[i].channels != w->input_channels)
            continue;
        candidate.preprocessing.scale *= MAX(scale, 1);
        if (weigh(w, &candidate, err) < 0)
            return -1;
        /* A rarer convention must be clearly better. */
        if (candidate.mismatch < 0.7 * best->mismatch - 0.02)
            *best = candidate;
    }
    return 0;
}

/* Unknown 2c is the log of the deviation that channel c is to have, and 2c + 1 its mean in units of
 * that deviation. */
struct solver {
    struct qs_reference *reference;
    size_t channels;
    struct qs_spread stored[QS_MAX_INPUT_CHANNELS];
    double unknowns[2 * QS_MAX_INPUT_CHANNELS];
};

static struct qs_preprocessing solution_of(const struct solver *s)
{
    struct qs_preprocessing p = {.channels = s->channels, .scale = 1};

    for (size_t c = 0; c < s->channels; c++) {
        p.std[c] = s->stored[c].std / exp(CLAMP(s->unknowns[2 * c], -30, 30));
        p.mean[c] = s->stored[c].mean - s->unknowns[2 * c + 1] * s->stored[c].std;
    }
    return p;
}

static int residuals_at(const struct solver *s, double *residuals, struct qs_error *err)
{
    struct qs_preprocessing p = solution_of(s);

    return qs_reference_residuals(s->reference, &p, residuals, err);
}

/* Damped least squares by coordinate descent; `slopes` is [unknowns][count]. */
static void take_step(struct solver *s, const double *slopes, double *residuals, size_t count)
{
    double step[2 * QS_MAX_INPUT_CHANNELS] = {};

    for (int sweep = 0; sweep < 200; sweep++) {
        for (size_t u = 0; u < 2 * s->channels; u++) {
            const double *slope = slopes + u * count;
            double along = SOLVER_DAMPING * step[u];
            double length = SOLVER_DAMPING;

            for (size_t i = 0; i < count; i++) {
                along += slope[i] * residuals[i];
                length += slope[i] * slope[i];
            }
            step[u] -= along / length;
            for (size_t i = 0; i < count; i++)
                residuals[i] -= along / length * slope[i];
        }
    }
    for (size_t u = 0; u < 2 * s->channels; u++)
        s->unknowns[u] += u % 2 ? step[u] : CLAMP(step[u], -1, 1);
}

static int improve(struct solver *s, struct qs_error *err)
{
    const double nudge = 0.02;
    size_t count = 2 * s->reference->channels;
    g_autofree double *residuals = g_new(double, count);
    g_autofree double *slopes = g_new(double, 2 * s->channels * count);

    if (residuals_at(s, residuals, err) < 0)
        return -1;
    for (size_t u = 0; u < 2 * s->channels; u++) {
        double *slope = slopes + u * count;

        s->unknowns[u] += nudge;
        if (residuals_at(s, slope, err) < 0)
            return -1;
        s->unknowns[u] -= nudge;
        for (size_t i = 0; i < count; i++)
            slope[i] = (slope[i] - residuals[i]) / nudge;
    }
    take_step(s, slopes, residuals, count);
    return 0;
}

/* Starts from standardised samples, brought to the batch norm's overall scale. */
static int start_solver(struct solver *s, const struct qs_statistics *input, bool each,
                        struct qs_error *err)
{
    const struct qs_reference *w = s->reference;
    g_autofree double *residuals = g_new(double, 2 * w->channels);
    double excess = 0;
    size_t speaking = 0;

    s->channels = each ? w->input_channels : 1;
    for (size_t c = 0; c < s->channels; c++) {
        struct qs_spread seen = qs_spread_of(input, each ? (int)c : QS_NONE);
        double std = seen.std / fabs(qs_preprocessing_map(&w->study->preprocessing, c).gain);

        s->stored[c] = (struct qs_spread){stored_value(w->study, c, seen.mean), std > 0 ? std : 1};
    }
    if (residuals_at(s, residuals, err) < 0)
        return -1;
    for (size_t c = 0; c < w->channels; c++) {
        excess += residuals[2 * c + 1];
        speaking += residuals[2 * c + 1] != 0;
    }
    for (size_t c = 0; c < s->channels; c++)
        s->unknowns[2 * c] = -excess / (double)MAX(speaking, 1);
    return 0;
}

static int solve_for(struct qs_reference *w, const struct qs_statistics *input, bool each,
                     struct candidate *solved, struct qs_error *err)
{
    struct solver solver = {.reference = w};

    if (start_solver(&solver, input, each, err) < 0)
        return -1;
    for (int round = 0; round < SOLVER_ROUNDS; round++)
        if (improve(&solver, err) < 0)
            return -1;
    solved->preprocessing = solution_of(&solver);
    return weigh(w, solved, err);
}

static bool is_lopsided(const struct qs_preprocessing *p)
{
    for (size_t c = 1; c < p->channels; c++)
        if (fabs(log(p->std[c] / p->std[c - 1])) > log(LOPSIDED_RATIO))
            return true;
    return false;
}

/* Channels that are nearly alike, as in grey pictures, can stand in for each other. A solution for
 * each is then arbitrary, and one for all of them is sought instead. */
static int solve(struct qs_reference *w, const struct qs_statistics *input,
                 struct candidate *solved, struct qs_error *err)
{
    bool each = w->input_channels <= COLOUR_CHANNELS || w->input_channels == w->channels ||
                w->study->preprocessing.channels > 1;
    struct candidate common;

    if (solve_for(w, input, each, solved, err) < 0)
        return -1;
    if (w->direct || !is_lopsided(&solved->preprocessing))
        return 0;
    if (solve_for(w, input, false, &common, err) < 0)
        return -1;
    if (common.mismatch < SUSPECT_MISMATCH)
        *solved = common;
    return 0;
}

static void accuse(struct qs_input_check *check, const struct candidate *remedy,
                   const char *evidence)
{
    g_autofree char *options = qs_preprocessing_text(&remedy->preprocessing);

    check->state = QS_INPUT_WRONG;
    check->remedy = remedy->preprocessing;
    check->verdict =
        g_strdup_printf("The preprocessing looks wrong: %s with %s", evidence, options);
}

static int ask_batch_norm(struct qs_reference *w, const struct candidate *present,
                          struct qs_input_check *check, struct qs_error *err)
{
    const struct qs_statistics *input = check->calibration[w->input];
    struct candidate best = *present;

    if (present->mismatch > SUSPECT_MISMATCH && try_conventions(w, input, &best, err) < 0)
        return -1;
    if (present->mismatch > UNLIKELY_MISMATCH && best.mismatch > PLAUSIBLE_MISMATCH) {
        struct candidate solved;

        if (solve(w, input, &solved, err) < 0)
            return -1;
        /* With its many unknowns a solution always fits somewhat better than the truth does. */
        if (best.mismatch > GROSS_MISMATCH || CONVINCING_RATIO * solved.mismatch < best.mismatch)
            best = solved;
    }
    if (CONVINCING_RATIO * best.mismatch < present->mismatch) {
        accuse(check, &best,
               "the samples do not match what the first batch norm was trained on, but do");
    } else if (present->mismatch > GROSS_MISMATCH) {
        check->verdict = g_strdup("The samples are unlike those that the first batch norm was "
                                  "trained on, and no scale or mean explains it");
    } else {
        check->state = QS_INPUT_MATCHES;
        check->verdict = g_strdup("The samples match what the first batch norm was trained on");
    }
    return 0;
}

static int ask_labels(struct qs_reference *w, const struct candidate *present,
                      struct qs_input_check *check, struct qs_error *err)
{
    struct candidate best = *present;

    if (present->mismatch > 0.5 && try_conventions(w, check->calibration[w->input], &best, err) < 0)
        return -1;
    g_autofree char *evidence = g_strdup_printf(
        "the float model gets %.0f%% of %zu samples right, but %.0f%%",
        100 * (1 - present->mismatch), w->samples->count, 100 * (1 - best.mismatch));
    if (best.mismatch + CONVINCING_TOP1_GAIN <= present->mismatch) {
        accuse(check, &best, evidence);
    } else if (!isnan(present->mismatch)) {
        check->state = present->mismatch > 0.5 ? QS_INPUT_UNCHECKED : QS_INPUT_MATCHES;
        check->verdict = g_strdup_printf(
            "There is no batch norm to check the samples against; the float model gets %.0f%% of "
            "%zu right",
            100 * (1 - present->mismatch), w->samples->count);
    }
    return 0;
}

int qs_judge_preprocessing(const struct qs_study *study, struct qs_input_check *check,
                           struct qs_error *err)
{
    struct candidate present = {study->preprocessing, 0};
    struct qs_reference reference;
    int rc = qs_reference_start(&reference, study, err);

    check->layer = reference.layer;
    if (rc > 0) {
        rc = weigh(&reference, &present, err);
        if (rc == 0)
            rc = (reference.value == QS_NONE ? ask_labels : ask_batch_norm)(&reference, &present,
                                                                            check, err);
        qs_reference_stop(&reference);
    }
    if (!check->verdict)
        check->verdict =
            g_strdup("The preprocessing cannot be checked: that takes one float input, "
                     "enough samples, and a first batch norm or labels");
    return rc;
}
