/*
 * splice_in_memory TARGET REPLACEMENT OUT
 * Build it with: cc splice_in_memory.c $(pkg-config --cflags --libs cubinsplice)
 */
#include <cubinsplice.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    struct stat status;
    void *bytes = file && stat(path, &status) == 0 ? malloc((size_t)status.st_size) : NULL;

    if (!bytes) {
        perror(path);
        exit(2);
    }
    *size = fread(bytes, 1, (size_t)status.st_size, file);
    fclose(file);
    return bytes;
}

int main(int argc, char **argv)
{
    cubinsplice_report report;
    cubinsplice_replacement replacement = {.reports = &report, .report_capacity = 1};
    cubinsplice_output output = {0};
    cubinsplice_cubin *target;
    cubinsplice_error error;
    size_t size;

    if (argc != 4)
        return 2;

    void *image = read_file(argv[1], &size);
    replacement.image = read_file(argv[2], &replacement.size);
    /* A search loop would open the target once, and then splice each variant, from any thread. */
    if (cubinsplice_open(image, size, NULL, &target, &error) != CUBINSPLICE_OK ||
        cubinsplice_splice(target, &replacement, 1, NULL, &output, &error) != CUBINSPLICE_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
    printf("%s: %zu -> %zu bytes\n", report.name, report.old_size, report.new_size);

    FILE *file = fopen(argv[3], "wb");
    const int failed = !file || fwrite(output.data, 1, output.size, file) != output.size || fclose(file);
    cubinsplice_close(target);
    free(output.data);
    free((void *)replacement.image);
    free(image);
    return failed;
}
