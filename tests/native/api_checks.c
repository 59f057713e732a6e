/* api_checks CHECK TARGET REPLACEMENT OUTPUT: uses the public header alone. Both cubins have a kernel `work`. */
#include "cubinsplice.h"

#include <assert.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) assert((call) == CUBINSPLICE_OK)

static cubinsplice_cubin *target;
static cubinsplice_replacement replacement;
static cubinsplice_output expected;
static cubinsplice_error error;

static void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    void *bytes = malloc(1 << 20);

    assert(file && bytes);
    *size = fread(bytes, 1, 1 << 20, file);
    fclose(file);
    return bytes;
}

static void reports(void)
{
    cubinsplice_report report;
    cubinsplice_replacement one = replacement;
    cubinsplice_output output = {0};
    cubinsplice_function before;

    one.reports = &report;
    one.report_capacity = 1;
    OK(cubinsplice_splice(target, &one, 1, NULL, &output, NULL));
    OK(cubinsplice_find_function(target, report.name, &before));
    assert(one.spliced == 1 && before.is_kernel && before.code_size == report.old_size);
    printf("%s %u %u\n", report.name, report.old_registers, report.new_registers);
    free(output.data);
}

static void refusals(void)
{
    cubinsplice_replacement all[] = {replacement, replacement};
    cubinsplice_output output = {0};
    cubinsplice_cubin *none;

    all[1].flags = CUBINSPLICE_EXACT_SIZE;
    assert(cubinsplice_splice(target, &all[1], 1, NULL, &output, &error) == CUBINSPLICE_REFUSED);
    assert(strstr(error.message, "work: its code has"));
    all[1].names = (const char *const[]){"absent"};
    all[1].name_count = 1;
    assert(cubinsplice_splice(target, all, 2, NULL, &output, &error) == CUBINSPLICE_NOT_FOUND && !output.data);
    assert(cubinsplice_open(replacement.image, 100, NULL, &none, &error) == CUBINSPLICE_INVALID);
    assert(cubinsplice_splice(NULL, all, 1, NULL, &output, NULL) == CUBINSPLICE_INVALID);
    printf("%s %s\n", cubinsplice_status_name(CUBINSPLICE_REFUSED), cubinsplice_version());
}

static void *splice_into_own_buffer(void *unused)
{
    cubinsplice_replacement own = replacement;
    cubinsplice_output output = {calloc(1, expected.size), expected.size - 1, 0};

    assert(cubinsplice_splice(target, &own, 1, NULL, &output, NULL) == CUBINSPLICE_TOO_SMALL);
    assert(output.size == expected.size && !*(char *)output.data);
    output.capacity++;
    for (int i = 0; i < 50; i++) {
        OK(cubinsplice_splice(target, &own, 1, NULL, &output, NULL));
        assert(memcmp(output.data, expected.data, expected.size) == 0);
    }
    free(output.data);
    return unused;
}

static void threads(void)
{
    pthread_t all[8];

    for (int i = 0; i < 8; i++)
        pthread_create(&all[i], NULL, splice_into_own_buffer, NULL);
    for (int i = 0; i < 8; i++)
        pthread_join(all[i], NULL);
}

struct budget {
    int left, outstanding;
};

static void *allocate(void *context, size_t size)
{
    struct budget *budget = context;

    if (budget->left-- <= 0)
        return NULL;
    budget->outstanding++;
    return malloc(size);
}

static void release(void *context, void *block)
{
    ((struct budget *)context)->outstanding--;
    free(block);
}

static void allocator(void)
{
    cubinsplice_output output = {0};

    for (int allowed = 0; !output.data; allowed++) {
        struct budget budget = {allowed, 0};
        const cubinsplice_status status = cubinsplice_splice(
            target, &replacement, 1, &(cubinsplice_allocator){allocate, release, &budget}, &output, NULL);

        assert(status == (output.data ? CUBINSPLICE_OK : CUBINSPLICE_NO_MEMORY) &&
               budget.outstanding == (output.data != NULL));
    }
    assert(memcmp(output.data, expected.data, expected.size) == 0);
    free(output.data);
}

static void edits(void)
{
    size_t index;
    cubinsplice_section section = {".mine", SHT_PROGBITS, .alignment = 1, .data = "hello", .size = 5};
    cubinsplice_symbol symbol = {"greeting", .size = 5, .binding = STB_GLOBAL, .type = STT_OBJECT, .section = 9999};
    cubinsplice_note note = {".note.mine", "me", 7, "abcd", 4};
    cubinsplice_function function;

    OK(cubinsplice_add_note(target, &note, &error));
    OK(cubinsplice_add_section(target, &section, &index, &error));
    assert(cubinsplice_add_symbol(target, &symbol, NULL, &error) == CUBINSPLICE_INVALID);
    symbol.section = (uint32_t)index;
    OK(cubinsplice_add_symbol(target, &symbol, NULL, &error));
    printf("sm_%u\n", cubinsplice_get_info(target).sm);
    for (size_t i = 0; cubinsplice_get_section(target, i, &section) == CUBINSPLICE_OK; i++)
        printf("section %s %zu\n", section.name, section.size);
    for (size_t i = 0; cubinsplice_get_symbol(target, i, &symbol) == CUBINSPLICE_OK; i++)
        printf("symbol %s\n", symbol.name);
    for (size_t i = 0; cubinsplice_get_note(target, i, &note) == CUBINSPLICE_OK; i++)
        printf("note %s %u\n", note.owner, note.type);
    for (size_t i = 0; cubinsplice_get_function(target, i, &function) == CUBINSPLICE_OK; i++)
        printf("function %s\n", function.name);
    free(expected.data);
    expected = (cubinsplice_output){0};
    OK(cubinsplice_write(target, NULL, &expected, &error));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {
        {"reports", reports}, {"refusals", refusals}, {"threads", threads}, {"allocator", allocator}, {"edits", edits}};
    size_t size, chosen = 0;

    assert(argc == 5);
    void *image = read_file(argv[2], &size);
    replacement.image = read_file(argv[3], &replacement.size);
    OK(cubinsplice_open(image, size, NULL, &target, &error));
    OK(cubinsplice_splice(target, &replacement, 1, NULL, &expected, &error));
    while (strcmp(checks[chosen].name, argv[1]) != 0)
        chosen++;
    checks[chosen].run();

    FILE *output = fopen(argv[4], "wb");
    assert(output && fwrite(expected.data, 1, expected.size, output) == expected.size && fclose(output) == 0);
    cubinsplice_close(target);
    free(image);
    return 0;
}
