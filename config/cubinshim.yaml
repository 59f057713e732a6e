# Every key of the configuration, with its default. docs/configuration.md says more.
# Paths are relative to this file, and a variable such as CUBINSHIM_DIR overrides its key.

dir: patches            # the watched directory of replacements; none by default
fix_smem: auto          # auto, always or never: define the reserved shared-memory symbols
strict: false           # a refused replacement fails the load
# dump: dump            # save each cubin that the device can run
dump_all: false         # under profile, also dump modules that launch nothing
# report: events.%p.jsonl
live: false             # changes reach kernels that are already loaded
ab: false               # alternate original and replacement, and time both
profile: false          # count and time every kernel's launches
full_names: false       # in the profile and A/B, give whole names, shapes and files
# record: records       # save some launches with their memory, for `cubinshim replay`
# record_kernels: "rms_norm*,scale"
record_mib: 4096        # the most memory that a process records
record_seconds: 60      # the longest that recording holds it up, in all
# passes: passes        # under ab, run only the shapes that `cubinshim replay --passes` found right
log: info               # error, warn, info or debug
# log_file: cubinshim.log

# A file from `cubinshim build` needs no template, nor does one that changes a single, well-named function.
templates:
#  - name: attention
#    replacement: attn_v2.cubin          # in dir
#    functions: ["*attn_fwd*"]           # globs on the mangled name; by default all that differ
#    cubin: dump/3f9a51c07be2d846.cubin  # only where the function's code is as in this cubin; or else
#    code: 9c1e44d0a7b35f12              # by hash or pin, as `cubinshim inspect` prints them: one, a list, or `any`
#    arch: sm_120
#    grid: x1/2                          # its own launch shape: numbers, or factors on the program's
#    block: [16, 16]
#    shared: 4096                        # dynamic, in bytes
#    exact_size: true                    # refuse a body of another length
#    separate: true                      # the device functions' callers were compiled in other files
#    same_captures: true                 # the edit left each lambda's captures and ordinal as they were
#    independent: true                   # live and A/B: each kernel works beside the others' originals
