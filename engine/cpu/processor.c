#include "engine/cpu/processor.h"

#include <stdio.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "engine/base/arith.h"
#include "engine/base/thread_pool.h"

static void detect_name(struct processor *processor)
{
    snprintf(processor->name, sizeof processor->name, "CPU");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "model name : %127[^\n]", processor->name) == 1)
            break;
    }
    fclose(file);
}

static int64_t detect_l2_bytes(void)
{
#ifdef _SC_LEVEL2_CACHE_SIZE
    const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (bytes > 0)
        return bytes;
#endif
    return 512 << 10;
}

static void detect_isas(const struct isa **isas)
{
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;
    const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        *isas++ = &isa_avx512;
    if (avx2)
        *isas++ = &isa_avx2;
#endif
    *isas++ = &isa_portable;
    *isas = NULL;
}

void processor_detect(struct processor *processor)
{
    detect_name(processor);
    processor->count = usable_processors();
    processor->l2_bytes = detect_l2_bytes();
    processor->memory_bytes = max_i64(0, sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    detect_isas(processor->isas);
}
