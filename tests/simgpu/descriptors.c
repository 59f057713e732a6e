/* Reads launch descriptors (QMDs): what one waits for, what it runs, and what it signals when it is done. */
#include "simgpu.h"

#define CLOSING_BRANCH 0xfffffffc00fc7947 /* the first half of a branch to itself */

enum { RELEASES = 3, DEPENDENTS = 2, BANK_STEP = 64, BANK_VALID_STEP = 4, RELEASE_STEP = 16 };
enum { OPCODE_MASK = 0xfff, READ_ACTIVE_MASK = 0x355 }; /* BMOV */
enum type { QUEUE, EMPTY_GRID, BLOCKS, CLUSTERS, COOPERATIVE_BLOCKS, COOPERATIVE_CLUSTERS };

struct field {
    int first, width, shift;
};

/* From clcbc0qmd.h (version 4) and clcec0qmd.h (version 5). Of a repeated field, the first. */
struct layout {
    struct field type, waits, needs_schedule, program, grid[3], cluster[3], cooperating[3], block[3];
    struct field registers, barriers, shared, stack, low_local, bank_valid, bank_address, bank_size;
    int releases, semaphores[RELEASES], dependents[DEPENDENTS], dependent_addresses[DEPENDENTS];
};

static const struct layout version_4 = {
    .type = {23, 3, 0},
    .needs_schedule = {30, 1, 0},
    .waits = {0, 16, 0},
    .program = {1216, 57, 0},
    .grid = {{1024, 32, 0}, {1056, 16, 0}, {1088, 16, 0}},
    .cluster = {{2144, 6, 0}, {2152, 6, 0}, {2160, 6, 0}},
    .cooperating = {{2208, 16, 0}, {2224, 16, 0}, {2240, 16, 0}},
    .block = {{1152, 16, 0}, {1168, 16, 0}, {1184, 16, 0}},
    .registers = {1200, 9, 0},
    .barriers = {1211, 5, 0},
    .shared = {584, 18, 0},
    .stack = {544, 24, 0},
    .low_local = {512, 24, 0},
    .bank_valid = {416, 1, 0},
    .bank_address = {1536, 51, 6},
    .bank_size = {1587, 13, 4},
    .releases = 320,
    .semaphores = {640, 768, 896},
    .dependents = {368, 373},
    .dependent_addresses = {448, 480},
};

static const struct layout version_5 = {
    .type = {151, 3, 0},
    .needs_schedule = {158, 1, 0},
    .waits = {128, 16, 0},
    .program = {1024, 53, 4},
    .grid = {{1248, 32, 0}, {1280, 16, 0}, {1312, 16, 0}},
    .cluster = {{2048, 6, 0}, {2056, 6, 0}, {2064, 6, 0}},
    .cooperating = {{2112, 16, 0}, {2128, 16, 0}, {2144, 16, 0}},
    .block = {{1088, 16, 0}, {1104, 16, 0}, {1120, 8, 0}},
    .registers = {1128, 9, 0},
    .barriers = {1137, 5, 0},
    .shared = {1152, 11, 7},
    .stack = {1200, 16, 4},
    .low_local = {1184, 16, 4},
    .bank_valid = {1856, 1, 0},
    .bank_address = {1344, 51, 6},
    .bank_size = {1395, 13, 4},
    .releases = 288,
    .semaphores = {480, 768, 896},
    .dependents = {336, 344},
    .dependent_addresses = {384, 416},
};

/* From the first bit of a release's flags, of its semaphore, or of a dependent's flags or address. */
static const struct field is_enabled = {0, 1, 0}, structure = {1, 2, 0}, reduces = {4, 1, 0}, reduction = {5, 3, 0},
                          trap = {10, 2, 0}, is_wide = {12, 1, 0}, semaphore_address = {0, 57, 0},
                          payload = {64, 64, 0}, action = {1, 3, 0}, dependent_address = {0, 32, 8};

static const struct layout *layout(void)
{
    return chip->sm >= 120 ? &version_5 : &version_4;
}

static u64 read_at(const u32 *qmd, int base, struct field field)
{
    const int first = base + field.first;
    u64 value = 0;

    for (int i = 0; i < field.width; i++)
        value |= (u64)(qmd[(first + i) / 32] >> (first + i) % 32 & 1) << i;
    return value << field.shift;
}

static u32 read_word(const u32 *qmd, struct field field)
{
    return (u32)read_at(qmd, 0, field);
}

/*
 * ptxas ends a function with a branch to itself. cuBLAS's nvjet kernels have none, but the driver leaves zeros after
 * them.
 */
size_t code_size(u64 address)
{
    const struct region region = region_at(address);
    const u64 start = address - region.address;
    u64 end = start;

    while (end + INSTRUCTION_SIZE <= region.size) {
        const u64 first_half = *(const u64 *)(region.bytes + end);

        end += first_half ? INSTRUCTION_SIZE : 0;
        if (!first_half || first_half == CLOSING_BRANCH)
            break;
    }
    return end - start;
}

/* A cooperative node of a graph starts in a prologue, which counts its blocks and jumps to an address in bank 0. */
static u64 kernel_of(const struct launch *launch, enum type type)
{
    const bool has_prologue = type >= COOPERATIVE_BLOCKS && launch->banks[0].size > chip->entry_at &&
                              (*(const u64 *)gpu_address(launch->program) & OPCODE_MASK) == READ_ACTIVE_MASK;

    return has_prologue ? *(const u64 *)(launch->banks[0].bytes + chip->entry_at) : launch->program;
}

struct dependence descriptor_dependence(const u32 *qmd)
{
    return (struct dependence){(int)read_word(qmd, layout()->waits), read_word(qmd, layout()->needs_schedule)};
}

bool descriptor_launch(const u32 *qmd, struct launch *launch)
{
    const struct layout *l = layout();
    const enum type type = read_word(qmd, l->type);

    if (type < BLOCKS)
        return false;
    *launch = (struct launch){
        .program = read_at(qmd, 0, l->program),
        .registers = read_word(qmd, l->registers),
        .barriers = read_word(qmd, l->barriers),
        .shared = read_word(qmd, l->shared),
        .stack = read_word(qmd, l->stack),
        .low_local = read_word(qmd, l->low_local),
    };
    for (int axis = 0; axis < 3; axis++) { /* the descriptor's grid counts the largest unit that it has */
        launch->block[axis] = read_word(qmd, l->block[axis]);
        launch->cluster[axis] = type == CLUSTERS || type == COOPERATIVE_CLUSTERS ? read_word(qmd, l->cluster[axis]) : 1;
        launch->grid[axis] = read_word(qmd, l->grid[axis]) * launch->cluster[axis] *
                             (type >= COOPERATIVE_BLOCKS ? read_word(qmd, l->cooperating[axis]) : 1);
        if (!launch->grid[axis])
            return false;
    }
    for (int bank = 0; bank < BANKS; bank++) {
        const u64 address = read_at(qmd, BANK_STEP * bank, l->bank_address);

        if (read_at(qmd, BANK_VALID_STEP * bank, l->bank_valid))
            launch->banks[bank] =
                (struct region){address, read_at(qmd, BANK_STEP * bank, l->bank_size), gpu_address(address)};
    }
    launch->kernel = kernel_of(launch, type);
    return true;
}

static u64 reduce(u64 operation, u64 now, u64 value)
{
    enum { ADD, MIN, MAX, INCREMENT, DECREMENT };

    switch (operation) {
    case ADD:
        return now + value;
    case MIN:
        return now < value ? now : value;
    case MAX:
        return now > value ? now : value;
    case INCREMENT:
        return now >= value ? 0 : now + 1;
    case DECREMENT:
        return !now || now > value ? value : now - 1;
    default:
        return value;
    }
}

static void release(const u32 *qmd, int flags, int semaphore)
{
    const bool wide = read_at(qmd, flags, is_wide);
    const u64 address = read_at(qmd, semaphore, semaphore_address);
    u64 value = read_at(qmd, semaphore, payload) & (wide ? UINT64_MAX : UINT32_MAX);

    if (read_at(qmd, flags, reduces))
        value = reduce(read_at(qmd, flags, reduction),
                       wide ? *(u64 *)gpu_address(address) : *(u32 *)gpu_address(address), value);
    semaphore_release(address, value, wide, !read_at(qmd, flags, structure));
    if (read_at(qmd, flags, trap))
        interrupt();
}

void descriptor_complete(struct channel *c, const u32 *qmd)
{
    static const u32 signal_of_action[8] = {[1] = GRID_SCHEDULE, [3] = GRID_LOAD, [4] = GRID_DECREMENT};
    const struct layout *l = layout();

    for (int i = 0; i < RELEASES; i++)
        if (read_at(qmd, l->releases + RELEASE_STEP * i, is_enabled))
            release(qmd, l->releases + RELEASE_STEP * i, l->semaphores[i]);
    for (int i = 0; i < DEPENDENTS; i++)
        if (read_at(qmd, l->dependents[i], is_enabled))
            grid_signal(c, read_at(qmd, l->dependent_addresses[i], dependent_address),
                        signal_of_action[read_at(qmd, l->dependents[i], action)]);
}
