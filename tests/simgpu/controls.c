/* Answers the driver's questions about the GPU. A question that is not here succeeds, with its zeros unchanged. */
#include "simgpu.h"

#define DRIVER_VERSION "595.45.04"
#define NONE UINT32_MAX

/* ctrl0000*.h, ctrl0080*.h, ctrl2080*.h, ctrl83de*.h, ctrlc36f.h */
enum command {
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
    /*
     * Clock rates, which cuBLAS and cuDNN need. They are in no header: the layouts are those that the kayfabe project
     * measured.
     */
    CLOCK_KINDS = 0x20809009,
    CLOCK_DOMAINS = 0x20809001,
    CLOCK_LEVELS = 0x20809064,
    CLOCK_RATES = 0x2080a026,
};
#define READ_SM_ERRORS 0x83de030cu /* these two do not fit an enum */
#define GET_SUBMIT_TOKEN 0xc36f0108u

enum { NOT_SUPPORTED = 0x56, NOT_FOUND = 0x57, TPCS = GPCS * TPCS_PER_GPC, REVISION = 0xa1, CLOCK_KHZ = 2000000 };
enum { VERSION_SIZE = 64, ID_LISTS_SIZE = 256, MAX_CLOCKS = 32 };
enum { INDEX_MASK = 0xffffff, INDICES = 0x50, GR_SM_VERSION = 0x0c, GR_WARPS_PER_SM = 0x0d, GPU_SM_VERSION = 0x2c };

static const u32 graphics[INDICES] = {
    /* NV0080_CTRL_GR_INFO_INDEX_* */
    [0x03] = 256,          /* BUFFER_ALIGNMENT */
    [0x07] = GPCS,         /* SHADER_PIPE_COUNT */
    [0x08] = 1,            /* THREAD_STACK_SCALING_FACTOR */
    [0x09] = TPCS,         /* SHADER_PIPE_SUB_COUNT */
    [0x0a] = 512,          /* SM_REG_BANK_COUNT */
    [0x0b] = 128,          /* SM_REG_BANK_REG_COUNT */
    [0x0e] = 32,           /* MAX_THREADS_PER_WARP */
    [0x11] = 64,           /* FB_MEMORY_REQUEST_GRANULARITY */
    [0x12] = 64,           /* HOST_MEMORY_REQUEST_GRANULARITY */
    [0x13] = 4,            /* MAX_SP_PER_SM */
    [0x14] = GPCS,         /* NUM_GPCS */
    [0x15] = 4,            /* NUM_FBPS */
    [0x17] = TPCS_PER_GPC, /* NUM_TPC_PER_GPC */
    [0x1a] = 1,            /* TIMESLICE_ENABLED */
    [0x1b] = 4,            /* NUM_FBPAS */
    [0x1c] = 2,            /* NUM_PES_PER_GPC */
    [0x1d] = TPCS * 256,   /* GPU_CORE_COUNT */
    [0x1e] = 2,            /* NUM_TPCS_PER_PES */
    [0x20] = 2,            /* NUM_SM_PER_TPC */
    [0x23] = TPCS * 8,     /* TENSOR_CORE_COUNT */
    [0x24] = 1,            /* NUM_GRS */
    [0x25] = 8,            /* NUM_LTCS */
    [0x26] = 4,            /* NUM_LTC_SLICES */
    [0x27] = 1,            /* NUM_GPCMMU_PER_GPC */
    [0x28] = 2,            /* NUM_LTC_PER_FBP */
    [0x2a] = TPCS_PER_GPC, /* FAMILY_MAX_TPC_PER_GPC */
    [0x2b] = 1,            /* NUM_FBPA_PER_FBP */
    [0x2c] = 64,           /* MAX_SUBCONTEXT_COUNT */
    [0x2d] = 2,            /* MAX_LEGACY_SUBCONTEXT_COUNT */
    [0x2e] = 64,           /* MAX_PER_ENGINE_SUBCONTEXT_COUNT */
    [0x32] = 4,            /* NUM_SLICES_PER_LTC */
    [0x3a] = 2,            /* NUM_CPC_PER_GPC */
};
static const u32 video_memory[INDICES] = {
    /* NV2080_CTRL_FB_INFO_INDEX_* */
    [0x04] = 4,          /* PARTITION_COUNT */
    [0x05] = MEMORY_KIB, /* BAR1_SIZE */
    [0x07] = MEMORY_KIB, /* RAM_SIZE */
    [0x08] = MEMORY_KIB, /* TOTAL_RAM_SIZE */
    [0x09] = MEMORY_KIB, /* HEAP_SIZE */
    [0x0a] = MEMORY_KIB, /* MAPPABLE_HEAP_SIZE */
    [0x0b] = 256,        /* BUS_WIDTH */
    [0x0d] = 0x11,       /* RAM_TYPE */
    [0x12] = MEMORY_KIB, /* LARGEST_FREE_REGION_SIZE_KB */
    [0x14] = 15,         /* PARTITION_MASK */
    [0x16] = MEMORY_KIB, /* HEAP_FREE */
    [0x19] = 4,          /* FBP_COUNT */
    [0x1a] = 15,         /* FBP_MASK */
    [0x1b] = 32 << 20,   /* L2CACHE_SIZE */
    [0x1d] = MEMORY_KIB, /* BAR1_AVAIL_SIZE */
    [0x1f] = MEMORY_KIB, /* BAR1_MAX_CONTIGUOUS_AVAIL_SIZE */
    [0x20] = MEMORY_KIB, /* USABLE_RAM_SIZE */
    [0x22] = 8,          /* LTC_COUNT */
    [0x23] = 32,         /* LTS_COUNT */
    [0x2b] = 255,        /* LTC_MASK */
    [0x3b] = NONE,       /* NUMA_NODE_ID */
};
static const u32 gpu[INDICES] = {
    /* NV2080_CTRL_GPU_INFO_INDEX_* */
    [0x1f] = 1, /* SYSMEM_ACCESS */
    [0x36] = 1, /* GPU_PROFILING_CAPABILITY */
    [0x37] = 1, /* GPU_DEBUGGING_CAPABILITY */
};
static const u32 bus[INDICES] = {
    /* NV2080_CTRL_BUS_INFO_INDEX_* */
    [0x00] = 3,         /* TYPE */
    [0x03] = 0x104,     /* PCIE_GPU_LINK_CAPS */
    [0x04] = 0x104,     /* PCIE_ROOT_LINK_CAPS */
    [0x07] = 0x1040000, /* PCIE_GPU_LINK_CTRL_STATUS */
    [0x0f] = 1,         /* BUS_NUMBER */
    [0x2d] = 0x33000,   /* PCIE_GEN_INFO */
};

struct question {
    u32 index, answer;
};

static void answer_list(u32 count, void *list, const u32 *table)
{
    for (struct question *q = list; count--; q++) {
        const u32 index = q->index & INDEX_MASK;

        if ((table == graphics && index == GR_SM_VERSION) || (table == gpu && index == GPU_SM_VERSION))
            q->answer = chip->sm_version;
        else if (table == graphics && index == GR_WARPS_PER_SM)
            q->answer = chip->warps_per_sm;
        else
            q->answer = index < INDICES ? table[index] : 0;
    }
}

static void list_classes(u32 *words)
{
    /* clang-format off */
    const u32 classes[] = {
        SYSTEM_MEMORY, VIDEO_MEMORY, CALLERS_MEMORY, SHARED_DATA, VIRTUAL_MEMORY, ADDRESS_SPACE, CHANNEL_GROUP,
        0x79, 0x2080, 0x2081, 0x83de, 0x9067, 0x90e7,                     /* events, the subdevice, and its services */
        0xc361, 0xc461, 0xc561, 0xc661,                                   /* earlier generations' doorbells */
        0xc36f, 0xc46f, 0xc56f, 0xc86f, chip->sm >= 100 ? 0xc96f : 0xc86f, /* and their channels */
        chip->compute_class, chip->copy_class, chip->channel_class, chip->doorbell_class,
    };
    /* clang-format on */

    words[0] = COUNT(classes);
    memcpy(words + 1, classes, sizeof classes);
}

static void list_sms(void *parameters)
{
    struct { /* NV2080_CTRL_GR_GET_GLOBAL_SM_ORDER_PARAMS */
        struct place {
            u16 gpc, local_tpc, local_sm, tpc, virtual_gpc, migratable_tpc, micro_gpu, cpc, virtual_tpc;
        } places[512];
        u16 sms, tpcs;
    } *order = parameters;

    for (u32 sm = 0; sm < SMS; sm++) {
        const u16 tpc = (u16)(sm / 2), gpc = tpc % GPCS, local = tpc / GPCS;

        order->places[sm] = (struct place){gpc, local, sm & 1, tpc, gpc, local, 0, local / 2, local};
    }
    order->sms = SMS;
    order->tpcs = TPCS;
}

static void tell_version(void *parameters)
{
    struct {
        u32 size;
        char *texts[3];
    } *version = parameters;
    const char *named = getenv("SIMGPU_VERSION");

    for (size_t i = 0; i < COUNT(version->texts) && version->texts[i]; i++)
        snprintf(version->texts[i], VERSION_SIZE, "%s", named ? named : DRIVER_VERSION);
    version->size = VERSION_SIZE;
}

static u32 space_of(const struct object *o)
{
    enum { INVALID, SYSTEM, VIDEO, REGISTERS };

    if (!o)
        return INVALID;
    if (o->class == VIDEO_MEMORY)
        return VIDEO;
    return IS_A(o->class, chip->doorbell_class) ? REGISTERS : SYSTEM;
}

/* Each of these says whether it knows the command. `words` are the 32-bit fields of the command's parameters. */
static bool tell_identity(u32 command, u32 *words, u32 size)
{
    static const char uuid[16] = "simulated device";

    switch (command) {
    case GET_BUILD_VERSION:
        tell_version(words);
        return true;
    case GET_ATTACHED_IDS:
    case GET_PROBED_IDS:
        memset(words, 0xff, size < ID_LISTS_SIZE ? size : ID_LISTS_SIZE);
        words[0] = GPU_ID;
        return true;
    case GET_ID_INFO: /* the board, and its NUMA node */
        words[7] = GPU_ID;
        words[9] = NONE;
        return true;
    case GET_ID_INFO_V2:
        words[5] = GPU_ID;
        words[7] = NONE;
        return true;
    case GET_ACTIVE_DEVICE_IDS: /* one, without partitions */
        memcpy(words, (u32[]){1, GPU_ID, NONE, NONE}, sizeof(u32[4]));
        return true;
    case GET_MEMOP_ENABLE:
    case GET_NUM_SUBDEVICES:
        words[0] = 1;
        return true;
    case GET_GID:
        words[2] = sizeof uuid;
        memcpy(words + 3, uuid, sizeof uuid);
        return true;
    case GET_NAME:
    case GET_SHORT_NAME:
        sprintf((char *)(words + (command == GET_NAME)), "Simulated %s", chip->name);
        return true;
    case GET_ARCH:
        words[0] = chip->architecture;
        words[1] = chip->implementation;
        words[2] = REVISION;
        return true;
    case GET_PCI_INFO:
        words[0] = PCI_ID;
        words[2] = REVISION;
        words[3] = PCI_ID >> 16;
        return true;
    default:
        return false;
    }
}

static bool tell_units(u32 command, u32 *words, u32 size)
{
    static const u32 engines[] = {5, 1, 9, 10, 11, 12}; /* their count, the compute engine, and four that copy */

    switch (command) {
    case GET_CLASSLIST:
        list_classes(words);
        return true;
    case GR_GET_INFO:
        answer_list(words[0], ((void **)words)[1], graphics);
        return true;
    case FB_GET_INFO:
        answer_list(words[0], words + 1, video_memory);
        return true;
    case GPU_GET_INFO:
        answer_list(words[0], words + 1, gpu);
        return true;
    case BUS_GET_INFO:
        answer_list(words[0], words + 1, bus);
        return true;
    case GET_GPC_MASK:
        words[4] = (1 << GPCS) - 1;
        return true;
    case GET_TPC_MASK:
        words[5] = (1 << TPCS_PER_GPC) - 1;
        return true;
    case GET_SM_ORDER:
        list_sms(words);
        return true;
    case GET_ENGINES:
        memcpy(words, engines, sizeof engines);
        return true;
    case CE_GET_ALL_CAPS: /* 16 bits of abilities for each copy engine, and at the end the mask of those present */
        words[0] = 0x230023;
        words[1] = 0xec00ec;
        words[size / 4 - 2] = 0xf;
        return true;
    default:
        return false;
    }
}

static bool tell_clocks(u32 command, u32 *words)
{
    static const u32 levels[] = {0, 2, 1, 1, 1, 100, 4, 0x10, 1, 100};

    switch (command) {
    case CLOCK_KINDS:
        words[1] = 0xd;
        return true;
    case CLOCK_DOMAINS:
        words[0] = 0x3fc007f;
        return true;
    case CLOCK_LEVELS:
        memcpy(words, levels, sizeof levels);
        return true;
    case CLOCK_RATES: /* a count, then {domain, 0, kHz, 0} for each */
        for (u32 i = 0; i < words[4] && i < MAX_CLOCKS; i++)
            words[5 + 4 * i + 2] = CLOCK_KHZ;
        return true;
    default:
        return false;
    }
}

u32 control(u32 client, u32 handle, u32 command, void *parameters, u32 size)
{
    u32 *words = parameters;

    if (command == GET_FABRIC_PROBE)
        return NOT_SUPPORTED;
    if (command == GET_SUBMIT_TOKEN) {
        const struct object *o = object_find(client, handle);

        if (!o || !o->channel)
            return NOT_FOUND;
        words[0] = o->channel->number;
    } else if (command == GET_ADDR_SPACE_TYPE) {
        words[2] = space_of(object_find(client, words[0]));
    } else if (command == READ_SM_ERRORS) {
        fault_describe(client, parameters);
    } else if (!tell_identity(command, words, size) && !tell_units(command, words, size) &&
               !tell_clocks(command, words)) {
        TRACE(TRACE_OBJECTS, "control %x of %u bytes left as it is\n", command, size);
    }
    return 0;
}
