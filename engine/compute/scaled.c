#include "engine/compute/scaled.h"

struct scaled_matrix scaled_of_copy(const struct operation *copy, char *const addresses[ROLE_COUNT],
                                    int64_t extent[MAX_RANK])
{
    const struct tensor *tensors = copy->tensors;
    int64_t blocks[MAX_RANK];
    return (struct scaled_matrix){
        matrix_of_view(&tensors[ROLE_A].view, addresses[ROLE_A], extent),
        matrix_of_view(&tensors[ROLE_A_SCALES].view, addresses[ROLE_A_SCALES], blocks),
        matrix_of_view(&tensors[ROLE_A_ZEROS].view, addresses[ROLE_A_ZEROS], blocks),
        scaling_of(copy, ROLE_A)};
}
