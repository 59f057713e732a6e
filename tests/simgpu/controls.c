/* Answers the driver's questions about the GPU. A question that is not here succeeds, with its zeros unchanged. */
#include "simgpu.h"

enum command { /* ctrl0000*.h, ctrl0080*.h, ctrl2080*.h, ctrlc36f.h */
               GET_BUILD_VERSION = 0x101,
               GET_ATTACHED_IDS = 0x201,
               GET_ID_INFO = 0x202,
               GET_ID_INFO_V2 = 0x205,
               GET_PROBED_IDS = 0x214,
               GET_MEMOP_ENABLE = 0x27b,
               GET_ACTIVE_DEVICE_IDS = 0x288,
               GET_ADDR_SPACE_TYPE = 0xd01,
               GET_NUM_SUBDEVICES = 0x800280,
               GET_CLASSLIST = 0x800292,
               GPU_GET_INFO = 0x20800102,
               GET_NAME = 0x20800110,
               GET_SHORT_NAME = 0x20800111,
               GET_GID = 0x2080014a,
               GET_ENGINES = 0x20800170,
               GET_FABRIC_PROBE = 0x208001a3,
               GR_GET_INFO = 0x20801201,
               GET_SM_ORDER = 0x2080121b,
               GET_GPC_MASK = 0x2080122a,
               GET_TPC_MASK = 0x2080122b,
               FB_GET_INFO = 0x20801303,
               GET_ARCH = 0x20801701,
               GET_PCI_INFO = 0x20801801,
               BUS_GET_INFO = 0x20801823,
               CE_GET_ALL_CAPS = 0x20802a0a,
               GET_SUBMIT_TOKEN = 0xc36f0108,
               /* Clock rates, which cuBLAS and cuDNN need. In no header: the layouts are those that the kayfabe project
                  measured. */
               CLOCK_KINDS = 0x20809009,
               CLOCK_DOMAINS = 0x20809001,
               CLOCK_LEVELS = 0x20809064,
               CLOCK_RATES = 0x2080a026,
};
enum { NOT_SUPPORTED = 0x56, TPCS = GPCS * TPCS_PER_GPC, INDICES = 0x50 };

/* By NV0080_CTRL_GR_INFO_INDEX_*, NV2080_CTRL_FB_INFO_INDEX_*, NV2080_CTRL_GPU_INFO_INDEX_* and ..._BUS_INFO_INDEX_*.
 */
static u32 graphics[INDICES] = {
    [0x03] = 256,
    [0x07] = GPCS,
    [0x08] = 1,
    [0x09] = TPCS,
    [0x0a] = 512,
    [0x0b] = 128,
    [0x0e] = 32,
    [0x11] = 64,
    [0x12] = 64,
    [0x13] = 4,
    [0x14] = GPCS,
    [0x15] = 4,
    [0x17] = TPCS_PER_GPC,
    [0x1a] = 1,
    [0x1b] = 4,
    [0x1c] = 2,
    [0x1d] = TPCS * 256,
    [0x1e] = 2,
    [0x20] = 2,
    [0x23] = TPCS * 8,
    [0x24] = 1,
    [0x25] = 8,
    [0x26] = 4,
    [0x27] = 1,
    [0x28] = 2,
    [0x2a] = TPCS_PER_GPC,
    [0x2b] = 1,
    [0x2c] = 64,
    [0x2d] = 2,
    [0x2e] = 64,
    [0x32] = 4,
    [0x3a] = 2,
};
static const u32 video_memory[INDICES] = {
    [0x04] = 4,          [0x05] = MEMORY_KIB, [0x07 ... 0x0a] = MEMORY_KIB, [0x0b] = 256, [0x0d] = 0x11,
    [0x12] = MEMORY_KIB, [0x14] = 15,         [0x16] = MEMORY_KIB,          [0x19] = 4,   [0x1a] = 15,
    [0x1b] = 32 << 20,   [0x1d] = MEMORY_KIB, [0x1f ... 0x20] = MEMORY_KIB, [0x22] = 8,   [0x23] = 32,
    [0x2b] = 255,        [0x3b] = -1u,
};
static u32 gpu[INDICES] = {[0x1f] = 1, [0x36] = 1, [0x37] = 1};
static const u32 bus[INDICES] = {
    [0x00] = 3, [0x03] = 0x104, [0x04] = 0x104, [0x07] = 0x1040000, [0x0f] = 1, [0x2d] = 0x33000};

static void answer_list(u32 count, u32 *pairs, const u32 *table)
{
    graphics[0x0c] = gpu[0x2c] = chip->sm_version, graphics[0x0d] = chip->warps_per_sm;
    for (u32 i = 0; i < count; i++)
        pairs[2 * i + 1] = (pairs[2 * i] & 0xffffff) < INDICES ? table[pairs[2 * i] & 0xffffff] : 0;
}

static void list_classes(u32 *words)
{
    const u32 classes[] = {
        0x3e,
        0x40,
        0x71,
        0x79,
        0xde,
        0x2080,
        0x2081,
        0x50a0,
        0x83de,
        0x9067,
        0x90e7,
        0x90f1,
        0xa06c,
        0xc361,
        0xc461,
        0xc561,
        0xc661,
        0xc36f,
        0xc46f,
        0xc56f,
        0xc86f,
        chip->sm >= 100 ? 0xc96f : 0xc86f,
        chip->compute_class,
        chip->copy_class,
        chip->channel_class,
        chip->doorbell_class,
    };

    words[0] = sizeof classes / sizeof *classes;
    memcpy(words + 1, classes, sizeof classes);
}

static void list_sms(u16 *halves)
{
    enum { FIELDS = 9, MOST = 512 };

    for (u16 sm = 0; sm < 2 * TPCS; sm++) {
        const u16 tpc = sm / 2, gpc = tpc % GPCS, local = tpc / GPCS;

        memcpy(halves + FIELDS * sm, (u16[]){gpc, local, sm & 1, tpc, gpc, local, 0, local / 2, local}, 2 * FIELDS);
    }
    halves[FIELDS * MOST] = 2 * TPCS, halves[FIELDS * MOST + 1] = TPCS;
}

u32 control(u32 client, u32 handle, u32 command, void *parameters, u32 size)
{
    u32 *words = parameters;
    char **pointers = parameters;
    const struct object *o;

    switch (command) {
    case GET_BUILD_VERSION:
        for (int i = 1; i <= 3 && pointers[i]; i++)
            snprintf(pointers[i], 64, "%s", getenv("SIMGPU_VERSION") ?: "595.45.04");
        words[0] = 64;
        break;
    case GET_ATTACHED_IDS:
    case GET_PROBED_IDS:
        memset(parameters, 0xff, size < 256 ? size : 256), words[0] = GPU_ID;
        break;
    case GET_ID_INFO:
        words[7] = GPU_ID, words[9] = -1u;
        break;
    case GET_ID_INFO_V2:
        words[5] = GPU_ID, words[7] = -1u;
        break;
    case GET_ACTIVE_DEVICE_IDS:
        words[0] = 1, words[1] = GPU_ID, words[2] = words[3] = -1u;
        break;
    case GET_ADDR_SPACE_TYPE: /* 1 system, 2 video, 3 registers */
        o = object_find(client, words[0]);
        words[2] = !o ? 0 : o->class == 0x40 ? 2 : (o->class & 0xff) == 0x61 ? 3 : 1;
        break;
    case GET_MEMOP_ENABLE:
    case GET_NUM_SUBDEVICES:
        words[0] = 1;
        break;
    case GET_CLASSLIST:
        list_classes(words);
        break;
    case GET_GID:
        words[2] = 16, memcpy(words + 3, "simulated device", 16);
        break;
    case GET_NAME:
    case GET_SHORT_NAME:
        sprintf((char *)(words + (command == GET_NAME)), "Simulated %s", chip->name);
        break;
    case GET_ARCH:
        words[0] = chip->architecture, words[1] = chip->implementation, words[2] = 0xa1;
        break;
    case GET_PCI_INFO:
        words[0] = 0x233010de, words[2] = 0xa1, words[3] = 0x2330;
        break;
    case GR_GET_INFO:
        answer_list(words[0], (u32 *)pointers[1], graphics);
        break;
    case FB_GET_INFO:
    case GPU_GET_INFO:
    case BUS_GET_INFO:
        answer_list(words[0], words + 1, command == FB_GET_INFO ? video_memory : command == GPU_GET_INFO ? gpu : bus);
        break;
    case GET_GPC_MASK:
        words[4] = (1 << GPCS) - 1;
        break;
    case GET_TPC_MASK:
        words[5] = (1 << TPCS_PER_GPC) - 1;
        break;
    case GET_SM_ORDER:
        list_sms(parameters);
        break;
    case GET_ENGINES: /* compute, and four copy engines */
        memcpy(words, (u32[]){5, 1, 9, 10, 11, 12}, 24);
        break;
    case CE_GET_ALL_CAPS:
        words[0] = 0x230023, words[1] = 0xec00ec, words[size / 4 - 2] = 15;
        break;
    case GET_SUBMIT_TOKEN:
        words[0] = object_find(client, handle)->channel->number;
        break;
    case CLOCK_KINDS:
        words[1] = 0xd;
        break;
    case CLOCK_DOMAINS:
        words[0] = 0x3fc007f;
        break;
    case CLOCK_LEVELS:
        memcpy(words, (u32[]){0, 2, 1, 1, 1, 100, 4, 0x10, 1, 100}, 40);
        break;
    case CLOCK_RATES: /* a count, then {domain, 0, kHz, 0} for each */
        for (u32 i = 0; i < words[4] && i < 32; i++)
            words[5 + 4 * i + 2] = 2000000;
        break;
    case GET_FABRIC_PROBE:
        return NOT_SUPPORTED;
    default:
        TRACE(1, "simgpu: control %x of %u bytes left as it is\n", command, size);
    }
    return 0;
}
