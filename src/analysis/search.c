/* Mixed precision: finding the point of the bit allocation that meets a goal, with few real fits.
 * Each fit corrects the allocation's predictions, which then say where to try next. */
#include <math.h>
#include <string.h>

#include "analysis/allocation.h"

constexpr int MOST_FITS = 8;
constexpr double NEAR_ENOUGH_DB = 0.25;
/* The goal is raised by this over the root of the samples: about one standard error. */
constexpr double MARGIN_DB = 4.3;
constexpr int HELD_OUT_EVERY = 4;
constexpr int TRIAL_SAMPLES = 1000;
constexpr double MISJUDGED_DB = 2.5;
constexpr int TRIM_PARTS = 8;
constexpr int FRONT_POINTS = 64;

struct searcher {
    struct qs_study study; /* with samples held out, if it had none */
    struct qs_quantized *trial;
    struct qs_fitter *fitter;
    struct qs_scan_cache cache;
    struct qs_allocation allocation;
    struct qs_source *fitted_on, *held_out, *few;
    size_t point_count;
    double *measured; /* for each point, on the few samples; or NaN */
    struct qs_search *result;
};

static int hold_out(struct searcher *s, struct qs_error *err)
{
    const struct qs_source *all = s->study.calibration;

    if (all->count < HELD_OUT_EVERY)
        return qs_error_set(err,
                            "a search is checked on samples that the fit did not use: give at "
                            "least %d, or held-out data with --eval",
                            HELD_OUT_EVERY);
    s->study.evaluation = s->held_out =
        qs_source_split(all, all->count / HELD_OUT_EVERY, 0, &s->fitted_on);
    s->study.calibration = s->fitted_on;
    return 0;
}

static struct qs_cost point_at(const struct searcher *s, size_t point)
{
    return g_array_index(s->allocation.points, struct qs_cost, point);
}

/* A predicted noise as the SQNR to expect, corrected as the fits on either side of it were. */
static double expect(const struct searcher *s, double noise)
{
    double predicted = qs_decibels(1, noise);
    double below = NAN;
    double correction = 0;

    for (size_t point = 0; point < s->point_count; point++) {
        if (isnan(s->measured[point]))
            continue;
        double at = qs_decibels(1, point_at(s, point).noise);
        if (at >= predicted) {
            double share = at > below ? (predicted - below) / (at - below) : 1;

            return predicted + correction + share * (s->measured[point] - at - correction);
        }
        below = at;
        correction = s->measured[point] - at;
    }
    return predicted + correction;
}

static int measure(struct searcher *s, const unsigned char *choices, const struct qs_source *source,
                   double *sqnr_db, struct qs_error *err)
{
    g_autofree struct qs_plan *plan =
        qs_allocation_plan(&s->allocation, s->study.quantized->plan, choices);

    if (qs_quantized_set_plan(s->trial, plan, err) < 0)
        return -1;
    s->result->fits += !qs_quantized_ready(s->trial);
    if (qs_trial_fit(s->fitter, s->trial, s->study.job, err) < 0)
        return -1;
    g_autoptr(qs_simulation) simulation = qs_simulation_draft(s->trial);
    struct qs_scores scores = {};
    if (qs_score_models(s->trial->graph, simulation->graph, &s->trial->batching, source,
                        "measuring", s->study.job, &(struct qs_tally){.scores = &scores}, err) < 0)
        return -1;
    *sqnr_db = qs_decibels(1, qs_score_loss(&scores, s->study.metric));
    return 0;
}

static int try_point(struct searcher *s, size_t point, struct qs_error *err)
{
    g_autofree unsigned char *choices = qs_allocation_choices(&s->allocation, point, 0);

    return isnan(s->measured[point]) ? measure(s, choices, s->few, &s->measured[point], err) : 0;
}

static json_t *changes_for(const struct searcher *s, const unsigned char *choices)
{
    const struct qs_quantized *q = s->study.quantized;
    json_t *changes = json_object();

    for (size_t i = 0; i < q->layer_count; i++) {
        bool skip = choices[i] == QS_SKIP_CHOICE;

        if (!s->allocation.open[i])
            continue;
        json_t *settings =
            skip ? json_object() : json_pack("{si}", "weight_bits", QS_FEWEST_BITS + choices[i]);
        if (skip || qs_layer_setting(q, i, QS_SKIP) != 0)
            json_object_set_new(settings, "skip", json_boolean(skip));
        json_object_set_new(changes, q->layers[i].name, settings);
    }
    return changes;
}

static void take(struct searcher *s, const unsigned char *choices, double sqnr_db)
{
    s->result->result =
        (struct qs_tradeoff){.bytes = qs_allocation_cost(&s->allocation, choices).bytes,
                             .sqnr_db = sqnr_db,
                             .measured = true};
    json_decref(s->result->changes);
    s->result->changes = changes_for(s, choices);
}

/* Makes a point the result, as all the held-out samples judge it. */
static int check(struct searcher *s, size_t point, size_t spare, struct qs_error *err)
{
    g_autofree unsigned char *choices = qs_allocation_choices(&s->allocation, point, spare);
    double sqnr_db = s->measured[point];
    bool known = !spare && !isnan(sqnr_db) && s->few->count == s->study.evaluation->count;

    if (!known && measure(s, choices, s->study.evaluation, &sqnr_db, err) < 0)
        return -1;
    if (isnan(s->measured[point]))
        s->measured[point] = sqnr_db;
    take(s, choices, sqnr_db);
    return 0;
}

/* Sets *point to the lowest from there that was seen to reach the SQNR, or else to `last`. */
static int home_in(struct searcher *s, double wanted, size_t *point, size_t last,
                   struct qs_error *err)
{
    size_t low = *point;
    size_t high = last;

    for (int fits = 0; low < high; fits++) {
        /* If the predictions keep falling short, ask for more and more. */
        double aim =
            wanted + NEAR_ENOUGH_DB / 3 * (fits < MOST_FITS / 2 || high < last ? 1 : fits * fits);
        size_t next = low;

        if (high < last && (fits >= MOST_FITS || s->measured[high] < wanted + NEAR_ENOUGH_DB))
            break;
        while (next < high && expect(s, point_at(s, next).noise) < aim)
            next++;
        if (next == high && !isnan(s->measured[high]))
            next--;
        if (try_point(s, next, err) < 0)
            return -1;
        if (s->measured[next] >= wanted)
            high = next;
        else
            low = next + 1;
    }
    *point = high;
    return 0;
}

/* If the last step was much more than was needed, smaller ones from higher up may do instead. */
static int trim(struct searcher *s, double wanted, size_t point, struct qs_error *err)
{
    struct qs_search *found = s->result;
    size_t step = point_at(s, point).bytes - point_at(s, point - 1).bytes;
    double kindness = s->measured[point] - found->result.sqnr_db;

    for (size_t part = 1; part < TRIM_PARTS; part++) {
        g_autofree unsigned char *choices =
            qs_allocation_choices(&s->allocation, point - 1, step * part / TRIM_PARTS);
        struct qs_cost cost = qs_allocation_cost(&s->allocation, choices);
        double sqnr_db;

        if (expect(s, cost.noise) - kindness < wanted + NEAR_ENOUGH_DB / 3)
            continue;
        if (measure(s, choices, s->study.evaluation, &sqnr_db, err) < 0)
            return -1;
        if (sqnr_db >= wanted)
            take(s, choices, sqnr_db);
        break;
    }
    return 0;
}

static int reach(struct searcher *s, const struct qs_goal *goal, size_t last, struct qs_error *err)
{
    double wanted = goal->min_sqnr_db;

    for (size_t point = 0; point <= last; point++) {
        if (home_in(s, wanted, &point, last, err) < 0 || check(s, point, 0, err) < 0)
            return -1;
        if (s->result->result.sqnr_db >= goal->min_sqnr_db)
            return point > 0 && s->result->result.sqnr_db > goal->min_sqnr_db + NEAR_ENOUGH_DB
                       ? trim(s, goal->min_sqnr_db, point, err)
                       : 0;
        /* The few samples were kinder than all of them are. */
        wanted = goal->min_sqnr_db + s->measured[point] - s->result->result.sqnr_db;
    }
    return 0;
}

/* The allocation rests on predictions, so a uniform width may beat it. Then that is the place to
 * start.
 */
static int challenge(struct searcher *s, double wanted, struct qs_error *err)
{
    const struct qs_tradeoff *result = &s->result->result;
    g_autofree unsigned char *choices = g_malloc(s->allocation.layer_count);
    struct qs_cost cost = {.bytes = SIZE_MAX};
    double sqnr_db;

    for (int choice = QS_SKIP_CHOICE - 1; choice >= 0 && cost.bytes > result->bytes; choice--)
        cost =
            qs_allocation_cost(&s->allocation, memset(choices, choice, s->allocation.layer_count));
    if (cost.bytes > result->bytes || expect(s, cost.noise) < wanted - MISJUDGED_DB)
        return 0;
    if (measure(s, choices, s->study.evaluation, &sqnr_db, err) < 0)
        return -1;
    if (sqnr_db < wanted)
        return 0;
    take(s, choices, sqnr_db);
    qs_allocation_shave(&s->allocation, choices,
                        0.7 * cost.noise * (pow(10, (sqnr_db - wanted) / 10) - 1));
    if (qs_allocation_cost(&s->allocation, choices).bytes == cost.bytes)
        return 0;
    if (measure(s, choices, s->study.evaluation, &sqnr_db, err) < 0)
        return -1;
    if (sqnr_db >= wanted)
        take(s, choices, sqnr_db);
    return 0;
}

static int pursue(struct searcher *s, const struct qs_goal *goal, struct qs_error *err)
{
    const struct qs_tradeoff *result = &s->result->result;
    size_t limit = goal->max_bytes ? goal->max_bytes : SIZE_MAX;
    size_t last = s->point_count - 1;

    while (last > 0 && point_at(s, last).bytes > limit)
        last--;
    size_t spare = goal->max_bytes - MIN(point_at(s, last).bytes, goal->max_bytes);
    if (!isnan(goal->min_sqnr_db) &&
        (reach(s, goal, last, err) < 0 || challenge(s, goal->min_sqnr_db, err) < 0))
        return -1;
    if ((isnan(goal->min_sqnr_db) || (spare && result->sqnr_db < goal->min_sqnr_db)) &&
        check(s, last, spare, err) < 0)
        return -1;
    return 0;
}

static void draw_front(const struct searcher *s)
{
    size_t stride = qs_divide_up(s->point_count, FRONT_POINTS);

    for (size_t point = 0; point < s->point_count; point++) {
        struct qs_cost cost = point_at(s, point);
        struct qs_tradeoff entry = {cost.bytes, expect(s, cost.noise), !isnan(s->measured[point]),
                                    0};

        if (entry.measured || point % stride == 0)
            g_array_append_val(s->result->front, entry);
    }
}

/* The width that is nearest in size to the result is fitted, so that the comparison is a real one.
 */
static int draw_uniform(struct searcher *s, struct qs_error *err)
{
    g_autofree unsigned char *choices = g_malloc(s->allocation.layer_count);
    struct qs_tradeoff points[QS_SKIP_CHOICE];
    double bytes = (double)s->result->result.bytes;
    int nearest = 0;

    for (int choice = 0; choice < QS_SKIP_CHOICE; choice++) {
        struct qs_cost cost =
            qs_allocation_cost(&s->allocation, memset(choices, choice, s->allocation.layer_count));

        points[choice] =
            (struct qs_tradeoff){cost.bytes, expect(s, cost.noise), false, QS_FEWEST_BITS + choice};
        if (fabs((double)cost.bytes - bytes) < fabs((double)points[nearest].bytes - bytes))
            nearest = choice;
    }
    points[nearest].measured = true;
    if (measure(s, memset(choices, nearest, s->allocation.layer_count), s->few,
                &points[nearest].sqnr_db, err) < 0)
        return -1;
    g_array_append_vals(s->result->uniform, points, QS_SKIP_CHOICE);
    return 0;
}

static int search(struct searcher *s, const struct qs_goal *goal, struct qs_error *err)
{
    s->trial = qs_quantized_afresh(s->study.quantized, s->study.quantized->plan, err);
    if (!s->trial || (!s->study.evaluation && hold_out(s, err) < 0))
        return -1;
    s->fitter = qs_fitter_new(s->study.calibration, s->study.validation);
    s->study.cache = &s->cache;
    if (qs_allocation_build(&s->allocation, &s->study, s->fitter, s->trial, err) < 0)
        return -1;
    s->few = qs_study_samples(&s->study, 2, TRIAL_SAMPLES);
    s->result->samples = s->study.evaluation->count;
    s->point_count = s->allocation.points->len;
    s->measured = g_new(double, s->point_count);
    for (size_t i = 0; i < s->point_count; i++)
        s->measured[i] = NAN;
    struct qs_goal aim = *goal;
    aim.min_sqnr_db += MARGIN_DB / sqrt((double)s->result->samples);
    if (pursue(s, &aim, err) < 0)
        return -1;
    s->result->met = (!goal->max_bytes || s->result->result.bytes <= goal->max_bytes) &&
                     !(s->result->result.sqnr_db < goal->min_sqnr_db);
    draw_front(s);
    return draw_uniform(s, err);
}

struct qs_search *qs_search_mixed_precision(const struct qs_study *study,
                                            const struct qs_goal *goal, struct qs_error *err)
{
    struct searcher s = {.study = *study, .result = g_new0(struct qs_search, 1)};

    s.result->front = g_array_new(false, false, sizeof(struct qs_tradeoff));
    s.result->uniform = g_array_new(false, false, sizeof(struct qs_tradeoff));
    if (search(&s, goal, err) < 0)
        g_clear_pointer(&s.result, qs_search_free);
    qs_allocation_clear(&s.allocation);
    qs_quantized_free(s.trial);
    qs_quantized_free(s.cache.isolated);
    qs_fitter_free(s.fitter);
    g_free(s.measured);
    g_free(s.few);
    g_free(s.held_out);
    g_free(s.fitted_on);
    return s.result;
}

void qs_search_free(struct qs_search *search)
{
    if (!search)
        return;
    json_decref(search->changes);
    g_array_unref(search->front);
    g_array_unref(search->uniform);
    g_free(search);
}
