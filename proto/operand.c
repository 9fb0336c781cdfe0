#include "proto/operand.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#include "engine/base/arith.h"
#include "proto/fields.h"
#include "proto/names.h"

#define MAX_INT_SCALE 64

/* A tensor's map, as it was sent. */
struct tensor_form {
    struct word name;
    enum dtype dtype;
    enum layout layout;
    bool transpose, conjugate;
    enum bundle_part part;
    struct sizes shape, strides, rows, block;
    int64_t region, offset, version;
    struct scalar fill;
};

enum tensor_key {
    KEY_OFFSET,
    KEY_DTYPE,
    KEY_SHAPE,
    KEY_LAYOUT,
    KEY_STRIDES,
    KEY_TRANSPOSE,
    KEY_CONJUGATE,
    KEY_ROWS,
    KEY_PART,
    KEY_IF_VERSION,
    KEY_BLOCK,
    KEY_SCALES,
    KEY_ZEROS,
    KEY_DATA, /* the sources come last */
    KEY_NAME,
    KEY_FILL,
    KEY_RANDOM,
    KEY_REGION,
    TENSOR_KEYS
};

#define TENSOR(member) offsetof(struct tensor_form, member)
static const struct field tensor_fields[TENSOR_KEYS] = {
    [KEY_OFFSET] = {"offset", TENSOR(offset), .type = FIELD_SIZE},
    [KEY_DTYPE] = {"dtype", TENSOR(dtype), .type = FIELD_DTYPE},
    [KEY_SHAPE] = {"shape", TENSOR(shape), .type = FIELD_SIZES},
    [KEY_LAYOUT] = {"layout", TENSOR(layout), layout_names, .type = FIELD_CHOICE},
    [KEY_STRIDES] = {"strides", TENSOR(strides), .type = FIELD_SIZES},
    [KEY_TRANSPOSE] = {"transpose", TENSOR(transpose), .type = FIELD_BOOL},
    [KEY_CONJUGATE] = {"conjugate", TENSOR(conjugate), .type = FIELD_BOOL},
    [KEY_ROWS] = {"rows", TENSOR(rows), .type = FIELD_SIZES},
    [KEY_PART] = {"part", TENSOR(part), part_names, .type = FIELD_CHOICE},
    [KEY_IF_VERSION] = {"if_version", TENSOR(version), .type = FIELD_SIZE},
    [KEY_BLOCK] = {"block", TENSOR(block), .type = FIELD_SIZES},
    [KEY_SCALES] = {"scales", .type = FIELD_ANY},
    [KEY_ZEROS] = {"zeros", .type = FIELD_ANY},
    [KEY_DATA] = {"data", .type = FIELD_ANY},
    [KEY_NAME] = {"name", TENSOR(name), .type = FIELD_NAME},
    [KEY_FILL] = {"fill", TENSOR(fill), .type = FIELD_COMPLEX},
    [KEY_RANDOM] = {"random", .type = FIELD_ANY},
    [KEY_REGION] = {"region", TENSOR(region), .type = FIELD_SIZE},
};

struct random_form {
    struct random_spec spec;
    int64_t int_scale;
};

enum random_key {
    KEY_SEED,
    KEY_DIST,
    KEY_INT_SCALE,
    KEY_MIN, /* each distribution's pair, in the order of enum distribution */
    KEY_MAX,
    KEY_MEAN,
    KEY_STDDEV,
    RANDOM_KEYS
};

#define RANDOM(member) offsetof(struct random_form, member)
static const struct field random_fields[RANDOM_KEYS] = {
    [KEY_SEED] = {"seed", RANDOM(spec.seed), .type = FIELD_U64, .required = true},
    [KEY_DIST] = {"dist", RANDOM(spec.distribution), distribution_names, .type = FIELD_CHOICE},
    [KEY_INT_SCALE] = {"int_scale", RANDOM(int_scale), .type = FIELD_SIZE},
    [KEY_MIN] = {"min", RANDOM(spec.min), .type = FIELD_FINITE},
    [KEY_MAX] = {"max", RANDOM(spec.max), .type = FIELD_FINITE},
    [KEY_MEAN] = {"mean", RANDOM(spec.mean), .type = FIELD_FINITE},
    [KEY_STDDEV] = {"stddev", RANDOM(spec.stddev), .type = FIELD_FINITE},
};

/* Elements are scaled in f32, or in f64 for an f64 tensor, so the parameters must fit there. */
static enum status check_random_range(const struct value *value, const struct random_spec *spec,
                                      enum dtype dtype)
{
    const enum dtype scaled_in = dtype_part(dtype) == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    const double width =
        scaled_in == DTYPE_F64 ? spec->max - spec->min : (float)spec->max - (float)spec->min;
    const double reach = fmax(width, fmax(fabs(spec->mean), spec->stddev));
    if (isfinite(width) && (scaled_in == DTYPE_F64 || reach <= FLT_MAX))
        return STATUS_OK;
    return value_fail(value, STATUS_INVALID, "has a range too wide for %s, in which it is computed",
                      dtype_name(scaled_in));
}

static enum status decode_random(const struct value *value, enum dtype dtype,
                                 struct random_spec *spec)
{
    struct random_form form = {.spec = {.max = 1, .stddev = 1}, .int_scale = -1};
    struct value values[RANDOM_KEYS];
    const enum status status = fields_read(value, random_fields, RANDOM_KEYS, &form, values);
    if (status)
        return status;
    *spec = form.spec;
    for (int key = KEY_MIN; key < RANDOM_KEYS; key++)
        if (values[key].object && (key - KEY_MIN) / 2 != (int)spec->distribution)
            return value_fail(&values[key], STATUS_INVALID, "does not apply to dist \"%s\"",
                              distribution_names[spec->distribution]);
    if (spec->max < spec->min)
        return value_fail(&values[KEY_MAX], STATUS_INVALID, "is %g, which is less than min (%g)",
                          spec->max, spec->min);
    if (spec->stddev < 0)
        return value_fail(&values[KEY_STDDEV], STATUS_INVALID, "may not be negative");
    if (form.int_scale > MAX_INT_SCALE)
        return value_fail(&values[KEY_INT_SCALE], STATUS_INVALID, "may be at most %d",
                          MAX_INT_SCALE);
    spec->int_scale = (int)form.int_scale;
    return check_random_range(value, spec, dtype);
}

/* Store NUMBER at INDEX of ARRAY. Floats round to nearest; integers must hold it exactly. */
static bool encode_element(enum dtype dtype, struct scalar number, void *array, int64_t index)
{
    element_set(dtype, array, index, ROUND_NEAREST, number);
    return !dtype_is_integer(dtype) || scalar_is(element_get(dtype, array, index), number.re);
}

static enum status decode_fill(const struct value *value, struct scalar number,
                               struct tensor *tensor)
{
    const enum dtype dtype = tensor->view.dtype;
    char element[sizeof(struct scalar)];
    if (number.im != 0 && !dtype_is_complex(dtype))
        return value_fail(value, STATUS_INVALID, "is complex, which %s cannot hold",
                          dtype_name(dtype));
    const enum dtype held_in = dtype == DTYPE_U4 ? DTYPE_U8 : dtype;
    if (!encode_element(held_in, number, element, 0) ||
        (dtype == DTYPE_U4 && number.re > (double)dtype_traits(dtype).largest))
        return value_fail(value, STATUS_INVALID, "is %.15g, which %s cannot hold", number.re,
                          dtype_name(dtype));
    tensor->fill = element_get(held_in, element, 0);
    memset(tensor->view.strides, 0, sizeof tensor->view.strides);
    return STATUS_OK;
}

static enum status convert_list(const struct value *value, enum dtype dtype,
                                struct operand *operand)
{
    const msgpack_object_array *list = &value->object->via.array;
    operand->data = operand->converted =
        malloc(list->size ? (size_t)array_bytes(dtype, list->size) : 1);
    if (!operand->converted)
        return value_fail(value, STATUS_NO_MEMORY, "does not fit in memory");
    for (size_t i = 0; i < list->size; i++) {
        double number;
        if (!object_number(&list->ptr[i], &number))
            return value_fail(value, STATUS_INVALID,
                              "must be a flat list of numbers, but item %zu is %s", i,
                              object_kind(&list->ptr[i]));
        if (!encode_element(dtype, (struct scalar){number, 0}, operand->converted, (int64_t)i))
            return value_fail(value, STATUS_INVALID, "has %.15g as item %zu, which %s cannot hold",
                              number, i, dtype_name(dtype));
    }
    return STATUS_OK;
}

static enum status decode_data(const struct value *value, const struct view *view, bool strided,
                               struct operand *operand)
{
    const msgpack_object *data = value->object;
    const bool is_list = data->type == MSGPACK_OBJECT_ARRAY;
    if (is_list) {
        const enum status status = convert_list(value, dtype_part(view->dtype), operand);
        if (status)
            return status;
    } else if (data->type == MSGPACK_OBJECT_BIN) {
        operand->data = data->via.bin.ptr;
    } else {
        return value_mistyped(value, "bytes (MessagePack's bin) or a list of numbers");
    }
    const int64_t length = is_list ? data->via.array.size : data->via.bin.size;
    const int64_t needed =
        is_list ? saturating_mul(view_span(view), dtype_parts(view->dtype)) : view_span_bytes(view);
    if (strided ? length >= needed : length == needed)
        return STATUS_OK;
    return value_fail(value, STATUS_INVALID, "has %" PRId64 " %s, but %s %s %s %" PRId64, length,
                      is_list ? "numbers" : "bytes", SHAPE_TEXT(view), dtype_name(view->dtype),
                      strided ? "with these strides needs" : "needs", needed);
}

enum status operand_check_size(const struct value *place, const struct view *view,
                               const struct limits *limits)
{
    if (view->rank > limits->max_rank)
        return value_fail(place, STATUS_TOO_LARGE,
                          "has %d axes, which is past max_rank (%" PRId64 "); see --max-rank",
                          view->rank, limits->max_rank);
    int64_t extent = 1;
    for (int axis = 0; axis < view->rank; axis++)
        extent = saturating_mul(extent, max_i64(view->shape[axis], 1));
    if (extent <= MAX_EXTENT && view_elements(view) <= limits->max_elements)
        return STATUS_OK;
    return value_fail(place, STATUS_TOO_LARGE,
                      "is %s, which is past max_elements (%" PRId64 "); see --max-elements",
                      SHAPE_TEXT(view), limits->max_elements);
}

enum status operand_check_layout(const struct value *place, const struct view *view,
                                 enum layout layout)
{
    if (layout == LAYOUT_NHWC && view->rank != 4)
        return value_fail(place, STATUS_INVALID, "nhwc needs 4 axes, not %d", view->rank);
    return STATUS_OK;
}

/* A stride that never leads to an element is not bounded by the data's length, so it stays packed
 * rather than reach the engine's arithmetic. */
enum status operand_apply_strides(const struct value *place, const struct sizes *strides,
                                  struct view *view)
{
    if (strides->count != view->rank)
        return value_fail(place, STATUS_INVALID, "has %d numbers, but the shape has %d axes",
                          strides->count, view->rank);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] > 1 && view_elements(view) > 0)
            view->strides[axis] = strides->at[axis];
    return STATUS_OK;
}

enum status operand_check_resident(const struct value *place, struct word name)
{
    if (place->object && (name.bytes == 0 || name_is_temporary(name.text)))
        return value_fail(place, STATUS_INVALID, "applies only to a resident tensor's name");
    return STATUS_OK;
}

static struct view stated_view(const struct tensor_form *form)
{
    struct view view = {.dtype = form->dtype, .rank = form->shape.count};
    memcpy(view.shape, form->shape.at, sizeof view.shape);
    return view;
}

/* Its elements have no addresses of their own, so they lie in one way only. */
static enum status check_u4(const struct value *values, const struct tensor_form *form)
{
    const msgpack_object *data = values[KEY_DATA].object;
    if (form->shape.count < 2)
        return value_fail(&values[KEY_SHAPE], STATUS_INVALID, "needs two or more axes for u4");
    if (form->layout != LAYOUT_ROW)
        return value_fail(&values[KEY_LAYOUT], STATUS_INVALID, "must be row for u4");
    if (values[KEY_STRIDES].object || values[KEY_RANDOM].object)
        return value_fail(&values[values[KEY_RANDOM].object ? KEY_RANDOM : KEY_STRIDES],
                          STATUS_INVALID, "does not apply to u4");
    if (data && data->type != MSGPACK_OBJECT_BIN)
        return value_mistyped(&values[KEY_DATA], "bytes (MessagePack's bin) for u4");
    return STATUS_OK;
}

/* The view of a tensor that is not resident, before any transposition. */
static enum status decode_view(const struct value *values, const struct tensor_form *form,
                               const struct limits *limits, struct view *view)
{
    for (int key = KEY_DTYPE; key <= KEY_SHAPE; key++)
        if (!values[key].object)
            return value_fail(&values[key], STATUS_INVALID, "is missing");
    for (int key = KEY_ROWS; key <= KEY_IF_VERSION; key++)
        if (values[key].object)
            return value_fail(&values[key], STATUS_INVALID, "applies only to a named tensor");
    *view = stated_view(form);
    enum status status = operand_check_size(&values[KEY_SHAPE], view, limits);
    if (!status)
        status = view->dtype == DTYPE_U4
                     ? check_u4(values, form)
                     : operand_check_layout(&values[KEY_LAYOUT], view, form->layout);
    if (status)
        return status;
    view_pack(view, form->layout);
    if (values[KEY_STRIDES].object)
        return operand_apply_strides(&values[KEY_STRIDES], &form->strides, view);
    return STATUS_OK;
}

static enum status decode_elements(const struct value *values, const struct tensor_form *form,
                                   struct tensor *tensor, struct operand *operand)
{
    if (values[KEY_FILL].object) {
        tensor->source = SOURCE_FILL;
        return decode_fill(&values[KEY_FILL], form->fill, tensor);
    }
    if (values[KEY_RANDOM].object) {
        tensor->source = SOURCE_RANDOM;
        view_pack(&tensor->view, LAYOUT_ROW);
        return decode_random(&values[KEY_RANDOM], tensor->view.dtype, &tensor->random);
    }
    tensor->source = SOURCE_BUFFER;
    tensor->offset = form->offset;
    operand->shared = values[KEY_REGION].object;
    if (operand->shared)
        return STATUS_OK;
    return decode_data(&values[KEY_DATA], &tensor->view, values[KEY_STRIDES].object, operand);
}

static enum status decode_named(const struct value *values, const struct tensor_form *form,
                                struct operand *operand)
{
    for (int key = KEY_LAYOUT; key <= KEY_STRIDES; key++)
        if (values[key].object)
            return value_fail(&values[key], STATUS_INVALID, "does not apply to a named tensor");
    operand->claimed = stated_view(form);
    operand->picks = values[KEY_PART].object;
    operand->part = form->part;
    operand->sliced = values[KEY_ROWS].object;
    operand->row_begin = form->rows.at[0];
    operand->row_end = form->rows.at[1];
    if (operand->sliced && (form->rows.count != 2 || operand->row_begin > operand->row_end))
        return value_fail(&values[KEY_ROWS], STATUS_INVALID,
                          "must be [begin, end], with begin at most end");
    operand->conditional = values[KEY_IF_VERSION].object;
    operand->version = form->version;
    return operand_check_resident(&values[KEY_IF_VERSION], form->name);
}

static enum status check_one_source(const struct value *value, const struct value *values)
{
    const char *source = NULL;
    for (int key = KEY_DATA; key < TENSOR_KEYS; key++) {
        if (values[key].object && source)
            return value_fail(value, STATUS_INVALID, "has both %s and %s, but takes one source",
                              source, values[key].key);
        if (values[key].object)
            source = values[key].key;
    }
    if (!source)
        return value_fail(value, STATUS_INVALID,
                          "needs one of data, name, fill, random and region");
    if (values[KEY_OFFSET].object && !values[KEY_REGION].object)
        return value_fail(&values[KEY_OFFSET], STATUS_INVALID, "applies only to a region");
    return STATUS_OK;
}

enum status operand_refuse_scales(const struct value *place)
{
    return value_fail(KEY_OF(place, "block"), STATUS_INVALID,
                      "does not apply here: block scales are for a and b of gemm, put and get");
}

void operand_transpose(struct tensor *tensor)
{
    const int64_t rows = tensor->block[0];
    tensor->block[0] = tensor->block[1];
    tensor->block[1] = rows;
    view_transpose(&tensor->view);
}

static enum status decode_block(const struct value *values, const struct tensor_form *form,
                                struct operand *operand)
{
    const struct sizes *block = &form->block;
    operand->has_own_parts = values[KEY_SCALES].object;
    if (!values[KEY_BLOCK].object)
        return value_fail(&values[KEY_BLOCK], STATUS_INVALID, "is missing");
    if (block->count != 2 || block->at[0] == 0 || block->at[1] == 0)
        return value_fail(&values[KEY_BLOCK], STATUS_INVALID,
                          "must be [rows, columns], each at least 1");
    if (!operand->has_own_parts && (values[KEY_ZEROS].object || !values[KEY_NAME].object))
        return value_fail(&values[KEY_SCALES], STATUS_INVALID, "is missing");
    memcpy(operand->block, block->at, sizeof operand->block);
    return STATUS_OK;
}

/* All but the parts, which are left in VALUES. */
static enum status decode_tensor(const struct value *value, const struct limits *limits,
                                 bool takes_scales, struct tensor *tensor, struct operand *operand,
                                 struct value values[TENSOR_KEYS])
{
    struct tensor_form form = {.shape.count = -1};
    enum status status = fields_read(value, tensor_fields, TENSOR_KEYS, &form, values);
    if (!status)
        status = check_one_source(value, values);
    if (status)
        return status;
    const bool has_parts = values[KEY_SCALES].object || values[KEY_ZEROS].object;
    if (!takes_scales && (has_parts || (values[KEY_BLOCK].object && !values[KEY_NAME].object)))
        return operand_refuse_scales(value);
    if ((has_parts || values[KEY_BLOCK].object) && decode_block(values, &form, operand))
        return value->error->status;
    operand->name = form.name;
    operand->layout = form.layout;
    operand->transpose ^= form.transpose;
    operand->region = form.region;
    tensor->conjugate = form.conjugate;
    if (values[KEY_NAME].object) {
        tensor->source = SOURCE_BUFFER;
        return decode_named(values, &form, operand);
    }
    memcpy(tensor->block, operand->block, sizeof tensor->block);
    status = decode_view(values, &form, limits, &tensor->view);
    if (!status)
        status = decode_elements(values, &form, tensor, operand);
    if (!status && operand->transpose)
        operand_transpose(tensor);
    return status;
}

enum status operand_decode(const struct value *value, const struct limits *limits,
                           struct operation *operation, struct operand operands[ROLE_COUNT],
                           enum role role)
{
    struct value values[TENSOR_KEYS], unused[TENSOR_KEYS];
    enum status status = decode_tensor(value, limits, operand_takes_scales(operation, role),
                                       &operation->tensors[role], &operands[role], values);
    for (enum bundle_part part = PART_SCALES; part < PART_COUNT && !status; part++) {
        const struct value *given = &values[part == PART_SCALES ? KEY_SCALES : KEY_ZEROS];
        const enum role own = role_of_part(role, part);
        if (!given->object)
            continue;
        operands[own].transpose = operands[role].transpose;
        status =
            decode_tensor(given, limits, false, &operation->tensors[own], &operands[own], unused);
    }
    return status;
}
