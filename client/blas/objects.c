#include "client/blas/objects.h"

#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#if __ELF_NATIVE_CLASS == 64
#define SYMBOL_INDEX ELF64_R_SYM
#else
#define SYMBOL_INDEX ELF32_R_SYM
#endif

typedef bool predicate(const struct dl_phdr_info *info, const void *key);

/* The child of a fork would inherit the loader's lock from a thread in dl_iterate_phdr. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, release_lock, release_lock);
}

static int iterate(int (*visit)(struct dl_phdr_info *, size_t, void *), void *context)
{
    take_lock();
    const int result = dl_iterate_phdr(visit, context);
    release_lock();
    return result;
}

/* NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as integers */

static const ElfW(Dyn) * dynamic_section(const struct dl_phdr_info *info)
{
    static const ElfW(Dyn) none = {.d_tag = DT_NULL};
    for (int i = 0; i < info->dlpi_phnum; i++) {
        if (info->dlpi_phdr[i].p_type == PT_DYNAMIC)
            return (const void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
    }
    return &none;
}

static uintptr_t dynamic_value(const struct dl_phdr_info *info, int tag)
{
    const ElfW(Dyn) *entry = dynamic_section(info);
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* The loader has added the object's base, unless the section is read-only. */
static const void *dynamic_table(const struct dl_phdr_info *info, int tag)
{
    const uintptr_t value = dynamic_value(info, tag);
    return (const void *)(value < info->dlpi_addr ? value + info->dlpi_addr : value);
}

/* NOLINTEND(performance-no-int-to-ptr) */

static bool contains(const struct dl_phdr_info *info, const void *address)
{
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

static bool needs(const struct dl_phdr_info *info, const void *path)
{
    const char *strings = dynamic_table(info, DT_STRTAB), *name = basename(path);
    for (const ElfW(Dyn) *entry = dynamic_section(info); entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_NEEDED && strcmp(basename(strings + entry->d_un.d_val), name) == 0)
            return true;
    }
    return false;
}

/* KIND is DT_REL or DT_RELA, whose entries begin alike. */
static bool relocates(const struct dl_phdr_info *info, int table_tag, int size_tag, uintptr_t kind,
                      const char *symbol)
{
    const char *strings = dynamic_table(info, DT_STRTAB), *table = dynamic_table(info, table_tag);
    const ElfW(Sym) *symbols = dynamic_table(info, DT_SYMTAB);
    const size_t bytes = dynamic_value(info, size_tag);
    const size_t step = kind == DT_RELA ? sizeof(ElfW(Rela)) : sizeof(ElfW(Rel));
    for (size_t offset = 0; offset < bytes; offset += step) {
        const ElfW(Rel) *entry = (const void *)(table + offset);
        const size_t index = SYMBOL_INDEX(entry->r_info);
        if (index != STN_UNDEF && strcmp(strings + symbols[index].st_name, symbol) == 0)
            return true;
    }
    return false;
}

static bool imports(const struct dl_phdr_info *info, const void *symbol)
{
    return !symbol ||
           relocates(info, DT_JMPREL, DT_PLTRELSZ, dynamic_value(info, DT_PLTREL), symbol) ||
           relocates(info, DT_RELA, DT_RELASZ, DT_RELA, symbol) ||
           relocates(info, DT_REL, DT_RELSZ, DT_REL, symbol);
}

struct query {
    int index, from, before;
    predicate *matches;
    const void *key;
    struct object *found;
};

/* It only takes notes, because dlopen can deadlock inside dl_iterate_phdr. */
static int note_match(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    struct query *query = context;
    const int index = query->index++;
    if (index >= query->before)
        return -1;
    if (index < query->from || !query->matches(info, query->key))
        return 0;
    struct object *object = query->found;
    *object = (struct object){.index = index};
    (void)snprintf(object->path, sizeof object->path, "%s", info->dlpi_name);
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD)
            continue;
        if (object->end == 0) /* ELF lists them by address */
            object->begin = info->dlpi_addr + segment->p_vaddr;
        object->end = info->dlpi_addr + segment->p_vaddr + segment->p_memsz;
    }
    return 1;
}

static bool find(int from, int before, predicate *matches, const void *key, struct object *object)
{
    return iterate(note_match, &(struct query){0, from, before, matches, key, object}) > 0;
}

bool object_at(const void *address, struct object *object)
{
    return find(0, INT_MAX, contains, address, object);
}

bool object_importing(int from, const char *symbol, struct object *object)
{
    return find(from, INT_MAX, imports, symbol, object);
}

/* An object was loaded for the first that needs it, if that one came earlier. */
void object_to_root(struct object *object)
{
    while (find(0, object->index, needs, object->path, object))
        continue;
}

static int note_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(uint64_t *)loads = info->dlpi_adds;
    return 1;
}

uint64_t object_loads(void)
{
    uint64_t loads = 0;
    iterate(note_loads, &loads);
    return loads;
}
