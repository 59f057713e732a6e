/* The most that we accept. docs/limits.md sets each beside the most that NVIDIA ships. */
#pragma once

#define LIMIT_IMAGE_BYTES ((size_t)1 << 30) /* a cubin, PTX or fatbin, stored or unpacked */
#define LIMIT_SECTIONS (1u << 20)
#define LIMIT_SYMBOLS (1u << 22)
#define LIMIT_ALIGNMENT 65536u
#define LIMIT_NAME_BYTES 65536u
#define LIMIT_FATBIN_ENTRIES 4096u
#define LIMIT_WHEEL_MEMBER_BYTES ((size_t)4 << 30) /* one file of a wheel, unpacked */
#define LIMIT_CONFIG_BYTES ((size_t)4 << 20)
#define LIMIT_YAML_DEPTH 8u
#define LIMIT_YAML_ALIASES 256u
#define LIMIT_YAML_EXPANSION 8u /* bytes of values, with aliases followed, for each byte of the file */
#define LIMIT_MANIFEST_BYTES ((size_t)64 << 20)
#define LIMIT_COMPILE_COMMANDS_BYTES ((size_t)512 << 20)
#define LIMIT_EVENT_LINE_BYTES ((size_t)64 << 20)
#define LIMIT_RECORD_FILE_BYTES ((size_t)64 << 20)
#define LIMIT_RECORD_BYTES (UINT64_C(128) << 30) /* of memory, in one record */
#define LIMIT_RECORD_REGIONS 65536u
#define LIMIT_RECORD_POINTERS 65536u
#define LIMIT_PARAMETER_BYTES 32768u
