/* A warp's two slots of shared memory, through which it streams weights. From sm_90 on the copy engine fills
 * them, which keeps the processor's own load queue free for the kernel that shares it. */
#pragma once

#include "device/cuda/kernels/common.cuh"

struct Ring {
    uint32_t offset, slot_bytes; /* in dynamic shared memory */
    uint32_t barriers;           /* the address of one for each slot, or 0 to copy without the engine */
    uint32_t turn;               /* units taken so far */

    METHOD void open(uint32_t warp, uint32_t bytes, bool engine) {
        *this = {warp * 2 * bytes, bytes};
#if __CUDA_ARCH__ >= 900
        __shared__ uint64_t of_warps[WARP][2];
        if (!engine) return;
        barriers = shared_address(of_warps[warp]);
        if (lane_id() < 2)
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barriers + 8 * lane_id()) : "memory");
        publish_shared();
        __syncwarp();
#endif
    }

    METHOD const uint8_t *slot(uint32_t ahead) const {
        return dynamic_shared() + offset + (turn + ahead) % 2 * slot_bytes;
    }

    /* Starts the copy of the unit that is `ahead` turns away, if it is `wanted`. Every turn needs one call.
     */
    METHOD void fetch(uint32_t ahead, const uint8_t *from, uint32_t bytes, bool wanted) const {
        uint32_t to = shared_address(slot(ahead));
#if __CUDA_ARCH__ >= 900
        if (barriers) {
            /* Weights would otherwise push the kernels' code, and all that each layer uses, out of L2. */
            if (wanted && elected())
                asm volatile("{\n\t.reg .b64 once;\n\tcreatepolicy.fractional.L2::evict_first.b64 once;\n\t"
                             "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;\n\t"
                             "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                             "[%0], [%1], %2, [%3], once;\n}" ::"r"(to),
                             "l"(from), "r"(bytes), "r"(barriers + (turn + ahead) % 2 * 8)
                             : "memory");
            return;
        }
#endif
        /* No such hint here: ptxas 13.0 can turn a cp.async that has one into an illegal instruction. */
        to += lane_id() * 16, from += lane_id() * 16;
        if (wanted) {
            for (uint32_t at = 0; at < bytes; at += WARP * 16)
                if (at + WARP * 16 <= bytes || at + lane_id() * 16 < bytes) copy_async(to + at, from + at);
        }
        commit_copies();
    }

    /* Waits for this turn's unit. */
    METHOD const uint8_t *await(void) const {
#if __CUDA_ARCH__ >= 900
        if (barriers) return await_phase(barriers + turn % 2 * 8, turn / 2), slot(0);
#endif
        await_copies<1>();
        __syncwarp();
        return slot(0);
    }
};
