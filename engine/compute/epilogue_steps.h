/* The epilogue's arithmetic. engine/compute/epilogue.h includes this once for each type of `real`.
 */

/* X times its GATE in [0, 1]. A closed gate gives zero, even for minus infinity. */
EPILOGUE_FUNCTION real OF_REAL(gated)(real x, real gate)
{
    return MATH(fmax)(x, (real)-1e30) * gate; /* a NaN in X is in GATE too */
}

OVER_FRAGMENTS
EPILOGUE_FUNCTION void OF_REAL(epilogue_activate)(const struct gemm_options *options,
                                                  const fragment *at, real *x)
{
    const double log2_e = 1.4426950408889634;
    /* (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), where u = sqrt(2/pi) * (x + 0.044715 x^3). */
    const real linear = (real)(-2 * 0.7978845608028654 * log2_e);
    const real cubic = (real)(-2 * 0.7978845608028654 * 0.044715 * log2_e);
    const real threshold = (real)options->threshold;

    switch (options->activation) {
    case ACTIVATION_RELU:
        EACH_VALUE (i)
            x[i] = x[i] < threshold ? threshold : x[i];
        break;
    case ACTIVATION_GELU:
        EACH_VALUE (i)
            x[i] = OF_REAL(gated)(x[i], (1 + MATH(erf)(x[i] * (real)M_SQRT1_2)) / 2);
        break;
    case ACTIVATION_GELU_TANH:
        EACH_VALUE (i) {
            const real t = x[i] * MATH(fma)(x[i] * x[i], cubic, linear);
            x[i] = OF_REAL(gated)(x[i], OF_REAL(logistic2)(t));
        }
        break;
    case ACTIVATION_SILU:
        EACH_VALUE (i)
            x[i] = OF_REAL(gated)(x[i], OF_REAL(logistic2)(x[i] * (real)-log2_e));
        break;
    default:
        break;
    }
}

/* Alpha or beta: the tensor of ROLE if there is one, else NUMBER. */
EPILOGUE_FUNCTION real OF_REAL(epilogue_scalar)(const struct product *product, enum role role,
                                                double number)
{
    const struct matrix *matrix = &product->matrices[role];
    return (real)(matrix->data ? scalar_load(matrix) : number);
}

/* Turn X, the whole sums at the places of AT, into D's values there. */
OVER_FRAGMENTS
EPILOGUE_FUNCTION void OF_REAL(epilogue_apply)(const struct product *product, const fragment *at,
                                               real *x)
{
    const struct gemm_options *options = &product->options;
    const real alpha = OF_REAL(epilogue_scalar)(product, ROLE_ALPHA, options->alpha.re);
    const real beta = OF_REAL(epilogue_scalar)(product, ROLE_BETA, options->beta.re);
    const real uniform = (real)options->uniform;
    const bool has_sum = alpha != 0 && product->k != 0;

    if (!has_sum) {
        EACH_VALUE (i)
            x[i] = 0;
    } else if (alpha != 1) {
        EACH_VALUE (i)
            x[i] *= alpha;
    }
    KEEP_ROLLED
    for (int role = has_sum ? ROLE_SCALE_A : ROLE_C; role <= ROLE_BIAS; role++) {
        const real weight = role == ROLE_C ? beta : 1;
        if (!product->matrices[role].data || weight == 0)
            continue;
        real term[FRAGMENT_CAPACITY];
        OF_REAL(fragment_load)(at, product, (enum role)role, term);
        if (role < ROLE_C) {
            EACH_VALUE (i)
                x[i] *= term[i];
        } else {
            EACH_VALUE (i)
                x[i] = MATH(fma)(weight, term[i], x[i]);
        }
    }
    if (uniform != 0) {
        EACH_VALUE (i)
            x[i] += uniform;
    }
    OF_REAL(epilogue_activate)(options, at, x);
}
