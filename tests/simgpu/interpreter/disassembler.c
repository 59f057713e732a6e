/*
 * Gets the text of instructions from nvdisasm. That takes half a second to start, so it is given all the new code
 * nearby at once, and each instruction's text is kept in a file that all processes share.
 */
#include "../settings.h"
#include "interpreter.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCHEDULE_BITS (0x1fffffull << 41) /* of the high half: stalls, scoreboards and reuse */
#define FIRST_POSITION 0x10000000u        /* so that no branch's target is negative */

enum { BEHIND = 96 << 10, AHEAD = 256 << 10, BUCKETS = 1 << 15, WAYS = 8, CHILD_STACK_SIZE = 256 << 10 };
enum { OPCODE_MASK = 0xfff, MOV_IMMEDIATE = 0x802, UMOV_IMMEDIATE = 0x882, CALL_ABSOLUTE = 0x943, NOT_STARTED = 127 };

/* The cache is a hash table of a fixed size. It needs no lock: a slot that two writers tore fails its check. */
struct slot {
    struct encoding key;
    struct listing listing;
    u32 check;
};

struct batch {
    struct encoding *code;
    size_t count;
};

struct child {
    char **arguments;
    int input, output;
};

struct encoding without_schedule(struct encoding bits)
{
    return (struct encoding){bits.low, bits.high & ~SCHEDULE_BITS};
}

/* The driver writes addresses into these, which differ from run to run. They are cached with the field blank. */
static struct encoding relocated_field(struct encoding bits)
{
    switch (bits.low & OPCODE_MASK) {
    case MOV_IMMEDIATE:
    case UMOV_IMMEDIATE:
        return (struct encoding){0xffffffff00000000, 0};
    case CALL_ABSOLUTE:
        return (struct encoding){0xfffffffc00ff0000, 0x1ffff};
    default:
        return (struct encoding){0};
    }
}

bool relocated_value(struct encoding bits, u64 *value)
{
    const struct encoding field = relocated_field(bits);

    if (field.high) /* a count of words, with its lowest byte apart */
        *value = 4 * ((bits.low >> 16 & 0xff) | (bits.low >> 34) << 8 | (bits.high & field.high) << 38);
    else
        *value = bits.low >> 32;
    return field.low;
}

static struct encoding blanked(struct encoding bits)
{
    const struct encoding field = relocated_field(bits);

    return (struct encoding){bits.low & ~field.low, bits.high & ~field.high};
}

/* One for each chip and each build of nvdisasm. Where none can be written, it lasts as long as the process. */
static int cache_file(void)
{
    static int fd = -1;
    const char *directory = getenv(CACHE_VARIABLE), *program = getenv(DISASSEMBLER_VARIABLE);
    struct stat status;
    char path[PATH_MAX];

    if (fd < 0 && directory && program && !stat(program, &status)) {
        mkdir(directory, ACCESSPERMS);
        snprintf(path, sizeof path, "%s/sm_%d-%lx-%lx", directory, chip->sm, status.st_size, status.st_mtime);
        fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    }
    if (fd < 0)
        fd = memfd_create("disassembly", MFD_CLOEXEC);
    return fd;
}

static u32 check_of(const struct slot *slot)
{
    return (u32)(hash_of(slot, offsetof(struct slot, check)) >> 32) | 1;
}

/* Finds the instruction's slot, or else the one to use for it. */
static bool look_up(struct encoding bits, struct slot *slot, off_t *offset)
{
    static unsigned seed;
    const struct encoding key = without_schedule(blanked(bits));
    struct slot bucket[WAYS] = {0};
    const size_t start = (hash_of(&key, sizeof key) >> 20) % BUCKETS * sizeof bucket;
    size_t way = 0;

    if (pread(cache_file(), bucket, sizeof bucket, (off_t)start) < 0)
        stop("cannot read the cache of disassembly: %s", strerror(errno));
    while (way < WAYS && bucket[way].check && memcmp(&bucket[way].key, &key, sizeof key) != 0)
        way++;

    const bool found = way < WAYS && bucket[way].check == check_of(&bucket[way]);
    *slot = found ? bucket[way] : (struct slot){.key = key};
    *offset = (off_t)(start + (way < WAYS ? way : (size_t)rand_r(&seed) % WAYS) * sizeof *slot);
    return found;
}

static void remember(struct encoding bits, const struct listing *listing)
{
    struct slot slot;
    off_t offset;

    look_up(bits, &slot, &offset);
    slot.listing = *listing;
    slot.check = check_of(&slot);
    if (pwrite(cache_file(), &slot, sizeof slot, offset) < 0)
        stop("cannot write the cache of disassembly: %s", strerror(errno));
}

/* With no environment, and so without the preloads. */
static int start_and_wait(void *argument)
{
    const struct child *child = argument;
    const int input = fcntl(child->input, F_DUPFD, STDERR_FILENO + 1),
              output = fcntl(child->output, F_DUPFD, STDERR_FILENO + 1);
    pid_t pid;
    int status;

    signal(SIGCHLD, SIG_DFL);
    dup2(input, STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);
    if (posix_spawn(&pid, child->arguments[0], NULL, NULL, child->arguments, (char *[]){NULL}) ||
        waitpid(pid, &status, 0) < 0)
        return NOT_STARTED;
    return status != 0;
}

/* A child that ends without a signal, and that wait() does not see, stands between the program and nvdisasm. */
static bool run_nvdisasm(int input, int output)
{
    static _Alignas(16) char stack[CHILD_STACK_SIZE];
    char chip_name[16], base[16];
    char *arguments[] = {
        getenv(DISASSEMBLER_VARIABLE), "-b", chip_name, "-base", base, "-ndf", "-raw", "/dev/stdin", NULL};
    struct child child = {arguments, input, output};
    int status;

    snprintf(chip_name, sizeof chip_name, "SM%d", chip->sm);
    snprintf(base, sizeof base, "%#x", FIRST_POSITION);

    const pid_t pid = arguments[0] ? clone(start_and_wait, stack + sizeof stack, CLONE_VM | CLONE_VFORK, &child) : -1;
    if (pid < 0 || waitpid(pid, &status, __WALL) < 0 || !WIFEXITED(status) || WEXITSTATUS(status) == NOT_STARTED)
        stop("cannot run nvdisasm, which " DISASSEMBLER_VARIABLE " must name");
    return !status;
}

/* A line has the position in a comment, and then the text up to a semicolon. Only tensor instructions are cut short. */
static bool read_line(const char *line, struct listing *listing)
{
    const char *comment = strstr(line, "/*");
    char *text;

    if (!comment)
        return false;
    *listing = (struct listing){.position = (u32)strtoul(comment + 2, &text, 16)};
    text += strspn(text, "*/ \t");

    size_t length = strcspn(text, ";\n");
    while (length && text[length - 1] == ' ')
        length--;
    snprintf(listing->text, sizeof listing->text, "%.*s", (int)length, text);
    return true;
}

/* Gives the first instruction's text. nvdisasm prints nothing if any of the batch is no instruction. */
static bool translate(struct batch batch, struct listing *first)
{
    const int input = memfd_create("code", MFD_CLOEXEC), output = memfd_create("text", MFD_CLOEXEC);
    const size_t size = batch.count * sizeof *batch.code;
    FILE *lines = fdopen(output, "r");
    struct listing listing;
    char line[4 * TEXT_SIZE];
    bool found = false;

    if (!lines || pwrite(input, batch.code, size, 0) != (ssize_t)size)
        stop("cannot pass code to nvdisasm: %s", strerror(errno));

    const bool succeeded = run_nvdisasm(input, output);
    TRACE(TRACE_OBJECTS, "nvdisasm %s %zu instructions\n", succeeded ? "reads" : "refuses", batch.count);
    for (rewind(lines); succeeded && fgets(line, sizeof line, lines);) {
        const size_t index =
            read_line(line, &listing) ? (listing.position - FIRST_POSITION) / INSTRUCTION_SIZE : SIZE_MAX;

        if (index < batch.count)
            remember(batch.code[index], &listing);
        if (!index) {
            *first = listing;
            found = true;
        }
    }
    fclose(lines);
    close(input);
    return found;
}

/* Adds what the cache lacks between two offsets. */
static void gather(struct batch *batch, struct region region, u64 from, u64 to)
{
    struct slot slot;
    off_t offset;

    for (; from < to && from + INSTRUCTION_SIZE <= region.size; from += INSTRUCTION_SIZE) {
        const struct encoding bits = *(const struct encoding *)(region.bytes + from);

        if (bits.low && !look_up(bits, &slot, &offset))
            batch->code[batch->count++] = blanked(bits);
    }
}

bool disassemble(struct region region, u64 pc, struct listing *listing)
{
    const u64 at = pc - region.address;
    const struct encoding bits = *(const struct encoding *)(region.bytes + at);
    struct slot slot;
    off_t offset;

    if (look_up(bits, &slot, &offset)) {
        *listing = slot.listing;
        return true;
    }

    /* The instruction, the rest of its function, and its neighbours. Each attempt that fails leaves out a part. */
    const u64 size = code_size(pc), end = at + (size < AHEAD ? size : AHEAD);
    struct batch batch = {allocate(BEHIND + AHEAD + INSTRUCTION_SIZE), 1};
    batch.code[0] = blanked(bits);
    gather(&batch, region, at + INSTRUCTION_SIZE, end);

    const struct batch alone = {batch.code, 1}, function = batch;
    gather(&batch, region, end, at + AHEAD);
    gather(&batch, region, at > BEHIND ? at - BEHIND : 0, at);

    const bool found =
        bits.low && (translate(batch, listing) || translate(function, listing) || translate(alone, listing));
    free(batch.code);
    return found;
}
