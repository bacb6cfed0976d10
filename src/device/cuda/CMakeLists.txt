# 90a is Hopper with wgmma. Cards that are not listed, such as a B200, compile the PTX for 90 when first used.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90a-real 90-virtual 120-real CACHE STRING "GPU architectures")
endif()
enable_language(CUDA)

add_library(weir-cuda MODULE
    batch.c bind.c bind_listed.c binder.c card.c compile.c crew.c device.c follower.c growth.c host_product.c pool.c
    rounds.c status.c sums.c support.c uploader.c
    kernels/attention.cu kernels/choice.cu kernels/delta_prefill.cu kernels/draw.cu kernels/experts_decode.cu
    kernels/experts_prefill.cu kernels/gather.cu kernels/gemm.cu kernels/gpu.cu kernels/heads.cu kernels/index.cu
    kernels/mamba.cu kernels/matvec.cu kernels/pooling.cu kernels/recurrent.cu kernels/relative.cu kernels/rowwise.cu
    kernels/sparse.cu kernels/spread.cu kernels/streams.cu kernels/weights.cu kernels/window.cu)
set_target_properties(weir-cuda PROPERTIES
    CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
target_include_directories(weir-cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(weir-cuda PRIVATE weir_program ${CMAKE_DL_LIBS})
target_link_options(weir-cuda PRIVATE LINKER:--exclude-libs,ALL)

# No contraction, as in the C code: two instances of one template must round alike.
set(cuda_flags --fmad=false)
if(WEIR_WERROR)
    list(APPEND cuda_flags -Werror=all-warnings)
endif()
target_compile_options(weir-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
