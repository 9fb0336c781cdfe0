#include "client/cli/checkpoint/shards.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

const struct shard_tensor *shards_find(const struct shards *shards, const char *name)
{
    const json_t *position = json_object_get(shards->positions, name);
    return position ? &shards->tensors[json_integer_value(position)] : NULL;
}

static enum status open_file(struct shards *shards, const char *path,
                             const struct file_options *options, struct error *error)
{
    struct file **files =
        reallocarray(shards->files, shards->file_count + 1, sizeof(struct file *));
    if (!files)
        return NO_MEMORY(error);
    shards->files = files;
    const enum status status = file_open(path, options, &files[shards->file_count], error);
    if (status)
        return status;
    const size_t count = shards->count + file_count(files[shards->file_count++]);
    struct shard_tensor *tensors = reallocarray(shards->tensors, count, sizeof *tensors);
    if (!tensors)
        return NO_MEMORY(error);
    shards->tensors = tensors;
    return STATUS_OK;
}

/* Take the tensors of the latest file, but for those that MAP, if there is one, places elsewhere
 * than in SHARD. */
static enum status add_tensors(struct shards *shards, const json_t *map, const char *shard,
                               struct error *error)
{
    struct file *file = shards->files[shards->file_count - 1];
    for (size_t i = 0; i < file_count(file); i++) {
        const char *name = file_name(file, i);
        if (!name && shards->is_model)
            return INVALID(error, "it is not a .safetensors file");
        const char *place = name ? json_string_value(json_object_get(map, name)) : NULL;
        if (place && strcmp(place, shard) != 0)
            continue;
        if (name && shards_find(shards, name))
            return INVALID(error, "%s is in an earlier shard too", BRIEF(name));
        if (name &&
            json_object_set_new(shards->positions, name, json_integer((json_int_t)shards->count)))
            return NO_MEMORY(error);
        shards->tensors[shards->count++] = (struct shard_tensor){file, i, file_stored(file, i)};
    }
    return STATUS_OK;
}

static enum status add_shard(struct shards *shards, const json_t *map, const char *shard,
                             struct error *error)
{
    char path[PATH_MAX];
    if (folder_path(shards->folder, shard, path, error) || open_file(shards, path, NULL, error) ||
        add_tensors(shards, map, shard, error))
        return blame_name(shard, error);
    file_release(shards->files[shards->file_count - 1]);
    return STATUS_OK;
}

/* OPENED is the set of the shards so far. */
static enum status follow_map(struct shards *shards, json_t *map, json_t *opened,
                              struct error *error)
{
    if (json_object_size(map) == 0)
        return INVALID(error, "it has no weight_map, as a model's index does; try its folder");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_object_iter_key(at);
        const char *shard = json_string_value(json_object_iter_value(at));
        if (!shard)
            return INVALID(error, "the weight_map gives no file for %s", BRIEF(name));
        if (!json_object_get(opened, shard) && add_shard(shards, map, shard, error))
            return error->status;
        if (json_object_set_new(opened, shard, json_true()))
            return NO_MEMORY(error);
        if (!shards_find(shards, name))
            return INVALID(error, "%s lacks %s, which the index places there", BRIEF(shard),
                           BRIEF(name));
    }
    return STATUS_OK;
}

static enum status add_index(struct shards *shards, json_t *index, struct error *error)
{
    json_t *opened = json_object();
    const enum status status =
        follow_map(shards, json_object_get(index, "weight_map"), opened, error);
    json_decref(opened);
    json_decref(index);
    return status;
}

static enum status open_folder(struct shards *shards, struct error *error)
{
    char name[NAME_MAX + 1];
    json_t *index;
    if (folder_find_weights(shards->folder, name, error))
        return error->status;
    if (!ends_with(name, ".json"))
        return add_shard(shards, NULL, name, error);
    return folder_read_json(shards->folder, name, &index, error) ? blame_name(name, error)
                                                                 : add_index(shards, index, error);
}

enum status shards_open(struct shards *shards, const char *path, const struct file_options *options,
                        struct error *error)
{
    shards->positions = json_object();
    const bool is_input = strcmp(path, "-") == 0;
    struct stat info;
    if (!is_input && stat(path, &info) == 0 && S_ISDIR(info.st_mode)) {
        shards->is_model = true;
        (void)snprintf(shards->folder, PATH_MAX, "%s", path);
        return open_folder(shards, error);
    }
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!is_input)
        (void)snprintf(shards->folder, PATH_MAX, "%.*s.", (int)(name - path), path);
    if (!open_file(shards, path, options, error))
        return add_tensors(shards, NULL, name, error);
    if (!ends_with(name, ".json"))
        return error->status;
    shards->is_model = true;
    json_t *index;
    return folder_read_json(shards->folder, name, &index, error) ? error->status
                                                                 : add_index(shards, index, error);
}

void shards_fini(struct shards *shards)
{
    for (size_t i = 0; i < shards->file_count; i++)
        file_close(shards->files[i]);
    free((void *)shards->files);
    free(shards->tensors);
    json_decref(shards->positions);
}
