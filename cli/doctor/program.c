#include "doctor/doctor.h"

#include <gelf.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#if defined(__x86_64__)
#define HOST_MACHINE EM_X86_64
#else
#define HOST_MACHINE EM_AARCH64
#endif

/* With its NUL, as it stands in a table of strings. */
static bool holds_string(struct span bytes, const char *text)
{
    return memmem(bytes.data, bytes.size, text, strlen(text) + 1);
}

static bool is_static(Elf *elf, const GElf_Ehdr *header)
{
    bool interpreted = false, position_independent_program = false;
    GElf_Phdr segment;
    GElf_Dyn entry;

    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        Elf_Data *dynamic = segment.p_type == PT_DYNAMIC
                                ? elf_getdata_rawchunk(elf, (int64_t)segment.p_offset, segment.p_filesz, ELF_T_DYN)
                                : NULL;

        interpreted |= segment.p_type == PT_INTERP;
        for (int j = 0; dynamic && gelf_getdyn(dynamic, j, &entry); j++)
            position_independent_program |= entry.d_tag == DT_FLAGS_1 && (entry.d_un.d_val & DF_1_PIE);
    }
    return !interpreted && (header->e_type == ET_EXEC || position_independent_program);
}

/* A runtime from before CUDA 12 asks the driver for no library call, and loads its kernels by a private route. */
static bool has_old_runtime(struct span bytes)
{
    const bool embeds_runtime =
        holds_string(bytes, "cuGetExportTable") && holds_string(bytes, "cudaErrorLaunchFailure");

    return holds_string(bytes, "libcudart.so.11.0") || holds_string(bytes, "libcudart.so.10.2") ||
           (embeds_runtime && !holds_string(bytes, "cuLibraryLoadData"));
}

void examine_program(struct examination *e, const struct input *input)
{
    const size_t problems = e->problems;
    struct stat status;
    GElf_Ehdr header;

    elf_version(EV_CURRENT);

    Elf *elf = elf_memory((char *)input->bytes.data, input->bytes.size);
    const bool runnable = elf && gelf_getehdr(elf, &header) && (header.e_type == ET_EXEC || header.e_type == ET_DYN);
    if (runnable && header.e_machine != HOST_MACHINE)
        finding(e, FINDING_NOTE,
                "it is for another kind of processor than this machine's, and needs that machine's shim");
    if (runnable && is_static(elf, &header))
        finding(e, FINDING_PROBLEM,
                "it is statically linked, so nothing can be preloaded; link it dynamically (a static CUDA runtime is "
                "fine)");
    elf_end(elf);
    if (!runnable)
        return;
    if ((stat(input->path, &status) == 0 && (status.st_mode & (S_ISUID | S_ISGID))) ||
        getxattr(input->path, "security.capability", NULL, 0) > 0)
        finding(e, FINDING_PROBLEM,
                "it is setuid, setgid or has capabilities, so LD_PRELOAD and our variables are ignored; run a copy "
                "without them");
    if (has_old_runtime(input->bytes))
        finding(e, FINDING_PROBLEM,
                "it uses a CUDA 11 runtime or older, which most likely loads kernels by a route that cannot be hooked; "
                "rebuild it with CUDA 12 or later");
    if (e->problems == problems)
        finding(e, FINDING_OK, "the shim can attach");
}
