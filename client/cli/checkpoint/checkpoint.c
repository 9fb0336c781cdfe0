/* Finding which tensors belong to one weight. */
#include "client/cli/checkpoint/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/cli/checkpoint/shards.h"

#define QWEIGHT "qweight"
#define SCALE_INV "_scale_inv"

/* How the names of a layer's parts go on after what they have in common. */
static const char *const endings[][LINEAR_PARTS] = {
    [QUANTISER_GPTQ] = {QWEIGHT, "scales", "qzeros", "g_idx"},
    [QUANTISER_AWQ] = {QWEIGHT, "scales", "qzeros"},
    [QUANTISER_FP8] = {"", SCALE_INV},
};

struct member {
    const struct shard_tensor *parts[LINEAR_PARTS]; /* a plain weight has only the first */
    struct linear linear;
    char *name;   /* of a quantised weight; else NULL */
    bool is_part; /* of another member, and so not one itself */
};

struct checkpoint {
    struct shards shards;
    struct member *members;
    size_t count;
    bool is_quantised;
    const struct member *loaded;
    void *copy; /* of LOADED's data */
};

/* Whether NAME's last component is LEAF. */
static bool has_leaf(const char *name, const char *leaf)
{
    const char *dot = strrchr(name, '.');
    return strcmp(dot ? dot + 1 : name, leaf) == 0;
}

/* Whether the tensor means nothing without the other parts of its layer. */
static bool is_fragment(const struct stored *stored)
{
    return stored->name && (has_leaf(stored->name, QWEIGHT) || has_leaf(stored->name, "qzeros") ||
                            ends_with(stored->name, "weight" SCALE_INV));
}

/* Whether the tensor may hold quantised elements, alone or packed into words. An unknown type has
 * no bits, and so may. */
static bool is_narrow(const struct stored *stored)
{
    const enum dtype dtype = stored->type.dtype;
    return dtype_bits(dtype) <= 8 || (dtype_is_integer(dtype) && strstr(stored->name, "weight"));
}

static bool has_any(const struct shards *shards, bool (*test)(const struct stored *stored))
{
    bool found = false;
    for (size_t i = 0; i < shards->count; i++)
        found |= test(shards->tensors[i].stored);
    return found;
}

/* A file that was named alone need not be of the model beside it. So a fault in that model's
 * settings counts only where the file could be quantised. */
static enum status read_quantisation(const struct shards *shards, struct quantisation *quantisation,
                                     struct error *error)
{
    *quantisation = (struct quantisation){0};
    if (!shards->folder[0] || !shards->tensors->stored->name)
        return STATUS_OK;
    const enum status status = quantisation_read(shards->folder, quantisation, error);
    const bool counts =
        shards->is_model || has_any(shards, status == STATUS_UNSUPPORTED ? is_narrow : is_fragment);
    return counts ? status : STATUS_OK;
}

/* The first STEM_BYTES of NAME and then ENDING, for the caller to free; NULL without memory. */
static char *renamed(const char *name, size_t stem_bytes, const char *ending)
{
    char *text;
    return asprintf(&text, "%.*s%s", (int)stem_bytes, name, ending) < 0 ? NULL : text;
}

static const char *shard_advice(const struct shards *shards)
{
    return shards->is_model ? "" : "; if this is one shard, name the model's folder";
}

static enum status find_part(struct checkpoint *checkpoint, struct member *member,
                             enum linear_part part, const char *name, struct error *error)
{
    const struct shards *shards = &checkpoint->shards;
    const struct shard_tensor *found = member->parts[part] = shards_find(shards, name);
    if (!found && part != LINEAR_G_IDX)
        return INVALID(error, "%s is missing%s", BRIEF(name), shard_advice(shards));
    if (found) {
        member->linear.parts[part] = found->stored;
        checkpoint->members[found - shards->tensors].is_part = part != LINEAR_WEIGHT;
    }
    return STATUS_OK;
}

static void release(const struct member *member)
{
    for (int part = 0; part < LINEAR_PARTS; part++) {
        if (member->parts[part])
            file_release(member->parts[part]->file);
    }
}

/* Make MEMBER the layer whose packed weight it is. */
static enum status gather(struct checkpoint *checkpoint, struct member *member,
                          const struct quantisation *quantisation, struct error *error)
{
    const char *const *own = endings[quantisation->method];
    const char *name = member->parts[LINEAR_WEIGHT]->stored->name;
    const size_t stem_bytes = strlen(name) - strlen(own[LINEAR_WEIGHT]);
    enum status status = STATUS_OK;
    for (enum linear_part part = 0; part < LINEAR_PARTS && own[part] && !status; part++) {
        char *wanted = renamed(name, stem_bytes, own[part]);
        status = wanted ? find_part(checkpoint, member, part, wanted, error) : NO_MEMORY(error);
        free(wanted);
    }
    if (status)
        return status;
    const bool keeps_name = quantisation->method == QUANTISER_FP8;
    member->name = renamed(name, stem_bytes, keeps_name ? "" : "weight");
    if (!member->name)
        return NO_MEMORY(error);
    if (!keeps_name && shards_find(&checkpoint->shards, member->name))
        return INVALID(error, "there is both %s and its qweight", BRIEF(member->name));
    checkpoint->is_quantised = true;
    member->linear.quantisation = *quantisation;
    status = linear_check(&member->linear, error);
    release(member);
    return status;
}

static bool starts_layer(const struct shards *shards, const struct stored *stored,
                         enum quantiser method)
{
    if (method != QUANTISER_FP8)
        return method != QUANTISER_NONE && has_leaf(stored->name, QWEIGHT);
    char scales[512];
    (void)snprintf(scales, sizeof scales, "%s" SCALE_INV, stored->name);
    return stored->type.dtype == DTYPE_E4M3 || stored->type.dtype == DTYPE_E5M2 ||
           shards_find(shards, scales);
}

static enum status refuse_fragment(const struct shards *shards, const char *name,
                                   enum quantiser method, struct error *error)
{
    if (method == QUANTISER_NONE)
        return INVALID(error,
                       "%s is quantised, but neither a config.json with a quantization_config nor "
                       "a quantize_config.json is beside it",
                       BRIEF(name));
    return INVALID(error, "%s has no weight of the kind that quantization_config names%s",
                   BRIEF(name), shard_advice(shards));
}

static enum status find_members(struct checkpoint *checkpoint, struct error *error)
{
    const struct shards *shards = &checkpoint->shards;
    struct quantisation quantisation;
    if (read_quantisation(shards, &quantisation, error))
        return error->status;
    const enum quantiser method = quantisation.method;
    struct member *members = checkpoint->members = calloc(shards->count, sizeof *members);
    if (!members)
        return NO_MEMORY(error);
    checkpoint->count = shards->count;
    for (size_t i = 0; i < shards->count; i++) {
        members[i].parts[LINEAR_WEIGHT] = &shards->tensors[i];
        if (starts_layer(shards, shards->tensors[i].stored, method) &&
            gather(checkpoint, &members[i], &quantisation, error))
            return error->status;
    }
    for (size_t i = 0; i < shards->count; i++) {
        const struct stored *stored = shards->tensors[i].stored;
        if (!members[i].name && !members[i].is_part && is_fragment(stored))
            return refuse_fragment(shards, stored->name, method, error);
    }
    if (method && method != QUANTISER_FP8 && shards->is_model && !checkpoint->is_quantised)
        return UNSUPPORTED(error,
                           "no tensor is a " QWEIGHT ", as quantization_config would have it");
    checkpoint->count = 0;
    for (size_t i = 0; i < shards->count; i++) {
        if (!members[i].is_part)
            members[checkpoint->count++] = members[i];
    }
    return STATUS_OK;
}

enum status checkpoint_open(const char *path, const struct file_options *options,
                            struct checkpoint **checkpoint, struct error *error)
{
    *checkpoint = calloc(1, sizeof **checkpoint);
    if (!*checkpoint)
        return NO_MEMORY(error);
    if (!shards_open(&(*checkpoint)->shards, path, options, error) &&
        !find_members(*checkpoint, error))
        return STATUS_OK;
    checkpoint_close(*checkpoint);
    *checkpoint = NULL;
    return error->status;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->count; i++)
        free(checkpoint->members[i].name);
    free(checkpoint->members);
    free(checkpoint->copy);
    shards_fini(&checkpoint->shards);
    free(checkpoint);
}

size_t checkpoint_count(const struct checkpoint *checkpoint)
{
    return checkpoint->count;
}

bool checkpoint_is_quantised(const struct checkpoint *checkpoint)
{
    return checkpoint->is_quantised;
}

const char *checkpoint_name(const struct checkpoint *checkpoint, size_t index)
{
    const struct member *member = &checkpoint->members[index];
    return member->name ? member->name : member->parts[LINEAR_WEIGHT]->stored->name;
}

enum status checkpoint_load(struct checkpoint *checkpoint, size_t index, enum dtype dtype,
                            struct weight *weight, struct error *error)
{
    if (checkpoint->loaded)
        release(checkpoint->loaded);
    free(checkpoint->copy);
    checkpoint->copy = NULL;
    const struct member *member = checkpoint->loaded = &checkpoint->members[index];
    if (member->name)
        return linear_load(&member->linear, weight, &checkpoint->copy, error);
    const struct shard_tensor *plain = member->parts[LINEAR_WEIGHT];
    *weight = (struct weight){0};
    return file_load(plain->file, plain->index, dtype, &weight->stored, error);
}
