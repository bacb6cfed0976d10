weir_layer(cpu SOURCES attention.c bidirectional.c costs.c device.c experts.c hoist.c kv_coarse.c kv_codes.c listed.c lookahead.c
                       packing.c plan.c pooling.c products.c recurrent.c relative.c routing.c rows.c state.c streams.c weights.c
                       isa/detect.c
               USES weir_program Threads::Threads m)

if(EMSCRIPTEN)
    target_sources(weir_cpu PRIVATE isa/wasm.c)
else()
    target_sources(weir_cpu PRIVATE isa/generic.c)
endif()

# Only these files may use the wider instructions: isa/detect.c chooses among them at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    set(avx2 -mavx2 -mfma -mf16c)
    set(avx2_vnni ${avx2} -mavxvnni)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    set(avx512_vnni ${avx512} -mavx512vnni)
    set(amx ${avx512_vnni} -mamx-tile -mamx-bf16 -mavx512bf16)
    foreach(isa avx2 avx2_vnni avx512 avx512_vnni amx)
        target_sources(weir_cpu PRIVATE isa/${isa}.c)
        set_source_files_properties(isa/${isa}.c PROPERTIES COMPILE_OPTIONS "${${isa}}")
    endforeach()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    target_sources(weir_cpu PRIVATE isa/neon.c)
    set_source_files_properties(isa/neon.c PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

# These checks keep the kernels' tiles out of registers, and so take minutes to compile. Every access to memory is
# still checked, and so are shifts and overflow.
if(WEIR_SANITIZE)
    get_target_property(tables weir_cpu SOURCES)
    list(FILTER tables INCLUDE REGEX "^isa/")
    set_property(SOURCE ${tables} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-address-use-after-scope
                 -fno-sanitize=null,alignment,object-size,pointer-overflow,bounds)
endif()
