#include "tests/lib/trial.h"

#include <stdio.h>

#include "engine/model/scaling.h"
#include "tests/lib/describe.h"
#include "tests/lib/engines.h"
#include "tests/lib/pattern.h"
#include "tests/lib/unit.h"

struct parser {
    struct trial *trial;
    int64_t sizes[5]; /* m, n, k, e, t */
    bool shaped[ROLE_COUNT];
    int64_t top_k;
    bool has_beta;
};

/* The place of WORD among the space-separated WORDS, or -1. */
static int find_word(const char *words, const char *word)
{
    for (int place = 0; *words; place++) {
        const size_t length = strcspn(words, " ");
        if (strlen(word) == length && memcmp(words, word, length) == 0)
            return place;
        words += length + (words[length] == ' ');
    }
    return -1;
}

static int require_word(const char *words, const char *word)
{
    const int place = find_word(words, word);
    if (place < 0)
        fail_msg("'%s' is none of: %s", word, words);
    return place;
}

static void parse_shape(const struct parser *parser, char *text, struct view *view)
{
    view->rank = 0;
    char *rest;
    for (char *size = strtok_r(text, "[,]", &rest); size; size = strtok_r(NULL, "[,]", &rest)) {
        assert_true(view->rank < MAX_RANK);
        const int letter = find_word("m n k e t", size);
        view->shape[view->rank++] = letter >= 0 ? parser->sizes[letter] : strtoll(size, NULL, 10);
    }
}

static void parse_attribute(struct parser *parser, enum role role, char *word)
{
    struct sample *sample = &parser->trial->samples[role];
    const enum dtype dtype = dtype_parse(word, strlen(word));
    const int layout = find_word("row col", word);
    const int spacing =
        find_word("packed aligned gapped odd spread repeated overlapping interleaved", word);
    const int origin = find_word("host device unwritten fill random", word);
    if (word[0] == '[') {
        parse_shape(parser, word, &sample->tensor.view);
        parser->shaped[role] = true;
    } else if (dtype != DTYPE_NONE) {
        sample->tensor.view.dtype = dtype;
    } else if (layout >= 0) {
        for (enum role part = role; part <= ROLE_D; part++) {
            if (part == role || role_whole(part) == role)
                parser->trial->samples[part].layout = (enum layout)layout;
        }
    } else if (spacing >= 0) {
        sample->spacing = (enum spacing)spacing;
    } else if (origin >= 0) {
        sample->origin = (enum origin)origin;
    } else {
        sample->content =
            (enum content)require_word("varied zero nan special tiny huge rising", word);
    }
}

static void parse_tensors(struct parser *parser, const char *key, const char *value)
{
    bool known = false;
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        if (strcmp(key, role_name(role)) == 0)
            parser->trial->samples[role].tensor.source = SOURCE_BUFFER;
        else if (strcmp(key, "all") != 0 && (strcmp(key, "ab") != 0 || role > ROLE_B))
            continue;
        known = true;
        char words[LINE_BYTES];
        (void)snprintf(words, sizeof words, "%s", value);
        char *rest;
        for (char *word = strtok_r(words, ":", &rest); word; word = strtok_r(NULL, ":", &rest))
            parse_attribute(parser, role, word);
    }
    if (!known)
        fail_msg("unknown key '%s'", key);
}

static void parse_number(struct parser *parser, const char *key, double number)
{
    struct gemm_options *options = &parser->trial->step.operation.parameters.gemm;
    int64_t *const counts[] = {&parser->sizes[0], &parser->sizes[1], &parser->sizes[2],
                               &parser->sizes[3], &parser->sizes[4], &options->split_k,
                               &parser->top_k};
    double *const reals[] = {&options->alpha.re, &options->beta.re, &options->uniform,
                             &options->threshold};
    const int count = find_word("m n k e t split_k top_k", key);
    if (count >= 0)
        *counts[count] = (int64_t)number;
    else
        *reals[max_i64(require_word("alpha beta uniform threshold", key), 0)] = number;
    parser->has_beta |= strcmp(key, "beta") == 0;
}

/* The pair that KEY names, or NULL. */
static int64_t *find_pair(struct trial *trial, const char *key)
{
    struct conv *conv = &trial->step.operation.parameters.conv;
    const int operand = find_word("a.block b.block", key);
    if (operand >= 0)
        return trial->samples[ROLE_A + operand].tensor.block;
    if (strcmp(key, "stride") == 0)
        return conv->stride;
    if (strcmp(key, "padding") == 0)
        return conv->padding;
    return strcmp(key, "dilation") == 0 ? conv->dilation : NULL;
}

static void parse_pair(const struct parser *parser, int64_t *pair, char *text)
{
    struct view view = {0};
    parse_shape(parser, text, &view);
    assert_int_equal(view.rank, 2);
    memcpy(pair, view.shape, 2 * sizeof *pair);
}

static void parse_word(struct parser *parser, char *value)
{
    struct trial *trial = parser->trial;
    struct gemm_options *options = &trial->step.operation.parameters.gemm;
    const char *key = strsep(&value, "=");
    int64_t *pair = find_pair(trial, key);
    if (!value) {
        const int flag = require_word("exact in_place late copy conv", key);
        trial->exact |= flag == 0;
        trial->in_place |= flag == 1;
        trial->late |= flag == 2;
        if (flag >= 3)
            trial->step.operation.kind = flag == 3 ? OPERATION_COPY : OPERATION_CONV2D;
    } else if (pair) {
        parse_pair(parser, pair, value);
    } else if (strspn(value, "-0123456789") > 0) {
        parse_number(parser, key, strtod(value, NULL));
    } else if (strcmp(key, "activation") == 0) {
        options->activation = (enum activation)require_word("none relu gelu gelu_tanh silu", value);
    } else if (strcmp(key, "round") == 0) {
        options->rounding = (enum rounding)require_word("nearest zero up down", value);
    } else if (strcmp(key, "precision") == 0) {
        options->precision = (enum precision)require_word("full ieee tf32", value);
    } else {
        parse_tensors(parser, key, value);
    }
}

/* Parse the words that give sizes, or all the others. */
static void parse_words(struct parser *parser, bool sizes)
{
    char words[LINE_BYTES];
    (void)snprintf(words, sizeof words, "%s", parser->trial->line);
    char *rest;
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        if ((strchr("mnket", word[0]) && word[1] == '=') == sizes)
            parse_word(parser, word);
    }
}

/* Make ROLE's sample, taking from FALLBACK what the line has left open. */
static void make_sample(const struct parser *parser, enum role role, struct view fallback)
{
    struct trial *trial = parser->trial;
    struct sample *sample = &trial->samples[role];
    struct view *view = &sample->tensor.view;
    const enum dtype dtype = view->dtype != DTYPE_NONE ? view->dtype : fallback.dtype;
    if (!parser->shaped[role])
        *view = fallback;
    view->dtype = dtype;
    if (role == ROLE_D)
        sample_init_blank(sample);
    else
        sample_init(sample, 1000 * (uint64_t)parser->sizes[2] + role, trial->exact);
    trial->step.operation.tensors[role] = sample->tensor;
}

/* Likewise for A or B, with its parts. */
static void make_operand(const struct parser *parser, enum role role, struct view fallback)
{
    struct sample *samples = parser->trial->samples;
    const struct tensor *tensor = &samples[role].tensor;
    make_sample(parser, role, fallback);
    if (!tensor_is_scaled(tensor))
        return;
    const struct view blocks = scaling_part_view(&tensor->view, tensor->block, DTYPE_F32);
    if (samples[role_scales(role)].content == CONTENT_VARIED)
        samples[role_scales(role)].content = CONTENT_SCALES;
    make_sample(parser, role_scales(role), blocks);
    if (samples[role_zeros(role)].tensor.source != SOURCE_NONE)
        make_sample(parser, role_zeros(role), blocks);
}

static void infer(struct trial *trial)
{
    struct error error;
    if (operations[trial->step.operation.kind].infer(&trial->step.operation, &trial->step.shape,
                                                     &error) != STATUS_OK)
        fail_msg("%s: %s", trial->line, error.message);
}

/* Returns B's default view. */
static struct view make_select(const struct parser *parser)
{
    const int64_t *sizes = parser->sizes;
    struct sample *select = &parser->trial->samples[ROLE_SELECT];
    if (select->tensor.source == SOURCE_NONE)
        return VIEW(DTYPE_F32, sizes[2], sizes[1]);
    parser->trial->step.operation.kind = OPERATION_GROUPED;
    select->choices = sizes[3];
    make_sample(parser, ROLE_SELECT, VIEW(DTYPE_I32, sizes[0]));
    return VIEW(DTYPE_F32, sizes[3], sizes[2], sizes[1]);
}

static void make_product(const struct parser *parser)
{
    struct trial *trial = parser->trial;
    struct operation *gemm = &trial->step.operation;
    const double beta = parser->has_beta ? gemm->parameters.gemm.beta.re : 1;
    make_operand(parser, ROLE_A, VIEW(DTYPE_F32, parser->sizes[0], parser->sizes[2]));
    make_operand(parser, ROLE_B, make_select(parser));
    gemm->parameters.gemm.beta.re = 0;
    infer(trial);

    struct view term = trial->step.shape.result;
    term.dtype = DTYPE_F32;
    for (enum role role = ROLE_SCALE_A; role <= ROLE_BETA; role++) {
        if (trial->samples[role].tensor.source != SOURCE_NONE)
            make_sample(parser, role, term);
    }
    gemm->parameters.gemm.beta.re = trial->samples[ROLE_C].image ? beta : 0;
    if (parser->top_k)
        keep_top_k(gemm, parser->top_k);
    infer(trial);

    if (trial->in_place)
        gemm->tensors[ROLE_D] = gemm->tensors[ROLE_C];
    else
        make_sample(parser, ROLE_D, trial->step.shape.result);
}

void trial_init(struct trial *trial, const char *line)
{
    *trial = (struct trial){.line = line, .step.operation.parameters.gemm.alpha.re = 1};
    trial->step.operation.parameters.conv = (struct conv){.stride = {1, 1}, .dilation = {1, 1}};
    struct parser parser = {.trial = trial};
    parse_words(&parser, true);
    parse_words(&parser, false);

    if (trial->step.operation.kind != OPERATION_COPY) {
        make_product(&parser);
    } else {
        struct parameters *parameters = &trial->step.operation.parameters;
        parameters->copy_rounding = parameters->gemm.rounding;
        make_operand(&parser, ROLE_A, VIEW(DTYPE_F32, parser.sizes[0], parser.sizes[2]));
        infer(trial);
        make_sample(&parser, ROLE_D, trial->step.shape.result);
    }
}

void trial_fini(struct trial *trial)
{
    for (int role = 0; role < ROLE_COUNT; role++)
        sample_fini(&trial->samples[role]);
}

const struct sample *trial_output(const struct trial *trial)
{
    return &trial->samples[trial->in_place ? ROLE_C : ROLE_D];
}

static struct step copy_whole(struct buffer *from, struct buffer *to)
{
    const struct view bytes = VIEW(DTYPE_U8, buffer_bytes(from));
    return copy_step(tensor_in(from, bytes), tensor_in(to, bytes));
}

#define SLOW_K 8000

/* A product that keeps one multiprocessor busy while later kernels are launched. */
static struct step slow_step(struct engine *engine)
{
    const struct view sum = VIEW(DTYPE_F32, 1, 1);
    struct step step =
        product_step(filled(VIEW(DTYPE_F32, 1, SLOW_K), 1), filled(VIEW(DTYPE_F32, SLOW_K, 1), 1),
                     stored(engine, filled(sum, 0), true));
    step.operation.parameters.gemm.precision = PRECISION_IEEE;
    step.operation.parameters.gemm.split_k = 1;
    return step;
}

/* Poison TO, and return a step that fills it from a new resident copy of FROM. That has gaps, so
 * that a kernel does the step and not a copy engine, which nothing would overlap. */
static struct step copy_late(struct engine *engine, struct buffer *from, struct buffer *to)
{
    const struct view bytes = VIEW(DTYPE_U8, buffer_bytes(from));
    struct view twice = VIEW(DTYPE_U8, buffer_bytes(from), 2), gapped = bytes;
    twice.strides[0] = 1;
    twice.strides[1] = 0;
    gapped.strides[0] = 2;
    run_step(engine, copy_step(filled(bytes, POISON), tensor_in(to, bytes)));
    return copy_step(tensor_in(stored(engine, tensor_in(from, twice), true).buffer, gapped),
                     tensor_in(to, bytes));
}

static struct tensor poisoned_indices(const struct trial *trial, struct engine *engine)
{
    const struct view view = trial->step.shape.extras[0];
    const struct tensor indices = tensor_in(buffer_new_host(engine, view_span_bytes(&view)), view);
    memset(buffer_data(indices.buffer), POISON, (size_t)view_span_bytes(&view));
    return indices;
}

struct outcome trial_run(const struct trial *trial, struct engine *engine, const char *force)
{
    struct buffer *host[ROLE_COUNT] = {0};
    struct buffer *device[ROLE_COUNT] = {0};
    struct step steps[ROLE_COUNT + 3];
    struct task task = {.steps = steps};
    struct step step = trial->step;
    step.force = force_name(engine, force, trial->line);
    if (step.operation.parameters.top_k)
        step.operation.tensors[ROLE_INDICES] = poisoned_indices(trial, engine);
    if (trial->late)
        steps[task.step_count++] = slow_step(engine);
    for (int role = 0; role < ROLE_COUNT; role++) {
        const struct sample *sample = &trial->samples[role];
        if (!sample->image || sample->tensor.source != SOURCE_BUFFER)
            continue;
        host[role] = buffer_new_host(engine, sample->image_bytes);
        assert_non_null(host[role]);
        memcpy(buffer_data(host[role]), sample->image, (size_t)sample->image_bytes);
        if (sample->origin != ORIGIN_HOST)
            device[role] = buffer_new_device(engine, sample->image_bytes);
        if (sample->origin == ORIGIN_DEVICE)
            steps[task.step_count++] = trial->late ? copy_late(engine, host[role], device[role])
                                                   : copy_whole(host[role], device[role]);
        step.operation.tensors[role].buffer = device[role] ? device[role] : host[role];
    }
    const ptrdiff_t output = trial_output(trial) - trial->samples;
    step.operation.tensors[ROLE_D].buffer = step.operation.tensors[output].buffer;
    struct step *main_step = &steps[task.step_count++];
    *main_step = step;
    if (device[output])
        steps[task.step_count++] = copy_whole(device[output], host[output]);

    char what[LINE_BYTES];
    (void)snprintf(what, sizeof what, "%s, forcing %s", trial->line, force ? force : "nothing");
    run_task(engine, &task, what);
    if (task.error.status == STATUS_OK)
        assert_int_equal(task.steps_done, task.step_count);

    struct outcome outcome = {.error = task.error,
                              .replayed = task.replayed,
                              .image = buffer_ref(host[output]),
                              .indices = step.operation.tensors[ROLE_INDICES].buffer};
    memcpy(outcome.kernel, main_step->kernel, sizeof outcome.kernel);
    for (struct step *early = steps; trial->late && early < main_step; early++)
        buffer_unref(early->operation.tensors[early == steps ? ROLE_D : ROLE_A].buffer);
    for (int role = 0; role < ROLE_COUNT; role++) {
        buffer_unref(host[role]);
        buffer_unref(device[role]);
    }
    return outcome;
}
