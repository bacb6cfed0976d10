// The page's side of src/device/webgpu/shim.h. Things cross as numbers, and arguments as words in the module's memory.

const [ABSENT, DONE, NO_MEMORY, FAULT] = [0, 1, 2, 3];
const RECORD_BYTES = 256;
const LANDING_BYTES = 16 << 20;
const NAME_BYTES = 100;
const BINDINGS = ["uniform", "uniform", ...Array(4).fill("read-only-storage"), "storage", "storage"];

// This version of TypeScript knows neither WebGPU nor suspending.
const scope = /** @type {any} */ (globalThis);

/** Reading results takes a promise, so the C code must be able to wait for one. */
export const canUseGpu = () => Boolean(scope.navigator.gpu && scope.WebAssembly.Suspending);

/** Resolves to null if there is none. */
export const findAdapter = async () => (canUseGpu() ? scope.navigator.gpu.requestAdapter({ powerPreference: "high-performance" }) : null);

/** @param {any} adapter @returns {{name: string, software: boolean}} */
export const adapterFacts = ({ info }) => ({
  name: info.description || `${info.vendor} ${info.architecture}`.trim() || "WebGPU",
  software: Boolean(info.isFallbackAdapter),
});

class Gpu {
  /** @type {Map<number, any>} */
  things = new Map();
  lastNumber = 0;
  lost = "";

  /** @param {any} device @param {() => Uint8Array} memory */
  constructor(device, memory) {
    const { GPUBufferUsage: usage, GPUShaderStage: stage } = scope;
    const entries = BINDINGS.map((type, binding) => ({ binding, visibility: stage.COMPUTE, buffer: { type, hasDynamicOffset: binding < 2 } }));
    this.device = device;
    this.memory = memory;
    this.usage = usage.STORAGE | usage.UNIFORM | usage.COPY_SRC | usage.COPY_DST;
    this.layout = device.createBindGroupLayout({ entries });
    this.pipelineLayout = device.createPipelineLayout({ bindGroupLayouts: [this.layout] });
    this.landing = device.createBuffer({ size: LANDING_BYTES, usage: usage.MAP_READ | usage.COPY_DST });
    device.lost.then((/** @type {{message: string}} */ { message }) => (this.lost = `the GPU was lost: ${message}`));
    this.watchForErrors();
  }

  watchForErrors() {
    for (const kind of ["validation", "internal", "out-of-memory"]) this.device.pushErrorScope(kind);
  }

  /** @param {unknown} thing */
  keep(thing) {
    this.things.set(++this.lastNumber, thing);
    return this.lastNumber;
  }

  /** @param {number} address @param {number} count */
  words(address, count) {
    return new Uint32Array(this.memory().buffer, address, count);
  }

  /** @param {(encoder: any) => void} record */
  submit(record) {
    const encoder = this.device.createCommandEncoder();
    record(encoder);
    this.device.queue.submit([encoder.finish()]);
  }

  /** @type {Record<string, (...words: number[]) => number | void>} */
  calls = {
    buffer: (size) => this.keep(this.device.createBuffer({ size, usage: this.usage })),
    pipeline: (source) => {
      const module = this.device.createShaderModule({ code: textAt(this.memory(), source) });
      return this.keep(this.device.createComputePipeline({ layout: this.pipelineLayout, compute: { module } }));
    },
    group: (...buffers) => {
      const resource = (/** @type {number} */ i) => ({ buffer: this.things.get(buffers[i]), size: i < 2 ? RECORD_BYTES : undefined });
      return this.keep(this.device.createBindGroup({ layout: this.layout, entries: BINDINGS.map((_, i) => ({ binding: i, resource: resource(i) })) }));
    },
    release: (buffer, pipeline, group) => {
      this.things.get(buffer)?.destroy();
      for (const number of [buffer, pipeline, group]) this.things.delete(number);
    },
    write: (buffer, offset, address, size) => this.device.queue.writeBuffer(this.things.get(buffer), offset, this.memory().subarray(address, address + size)),
    copy: (address, count) =>
      this.submit((encoder) => {
        for (let i = 0; i < count; i++) {
          const [to, from, toOffset, fromOffset, bytes] = this.words(address + 20 * i, 5);
          encoder.copyBufferToBuffer(this.things.get(from), fromOffset, this.things.get(to), toOffset, bytes);
        }
      }),
    run: (address, count) =>
      this.submit((encoder) => {
        const pass = encoder.beginComputePass();
        for (let i = 0; i < count; i++) {
          const [pipeline, group, params, turn, ...grid] = this.words(address + 28 * i, 7);
          pass.setPipeline(this.things.get(pipeline));
          pass.setBindGroup(0, this.things.get(group), [params * RECORD_BYTES, turn * RECORD_BYTES]);
          pass.dispatchWorkgroups(...grid);
        }
        pass.end();
      }),
  };

  /** @param {number} buffer @param {number} offset @param {number} address @param {number} size */
  async read(buffer, offset, address, size) {
    if (!size) await this.device.queue.onSubmittedWorkDone();
    for (let at = 0; at < size; at += LANDING_BYTES) {
      const bytes = Math.min(size - at, LANDING_BYTES);
      this.submit((encoder) => encoder.copyBufferToBuffer(this.things.get(buffer), offset + at, this.landing, 0, bytes));
      await this.landing.mapAsync(scope.GPUMapMode.READ, 0, bytes);
      this.memory().set(new Uint8Array(this.landing.getMappedRange(0, bytes)), address + at);
      this.landing.unmap();
    }
  }

  /**
   * @param {number[]} words
   * @returns {Promise<[number, string?]>}
   */
  async wait([buffer, offset, address, size]) {
    const verdicts = [0, 1, 2].map(() => this.device.popErrorScope());
    this.watchForErrors();
    const [memory, ...others] = await Promise.all([...verdicts, this.read(buffer, offset, address, size)].map((promise) => promise.catch((/** @type {Error} */ error) => error)));
    const fault = memory ?? others.find(Boolean);
    if (this.lost) return [FAULT, this.lost];
    return fault ? [memory instanceof scope.GPUOutOfMemoryError ? NO_MEMORY : FAULT, `the GPU failed: ${fault.message}`] : [DONE];
  }
}

/** @param {Uint8Array} memory @param {number} address */
const textAt = (memory, address) => new TextDecoder().decode(memory.slice(address, memory.indexOf(0, address)));

/**
 * The two imports of shim_page.c.
 * @param {() => Uint8Array} memory
 */
export function gpuImports(memory) {
  /** @type {Gpu} */
  let gpu;
  /** @type {any} */
  let adapter;
  /** @type {(address: number, room: number, text: string) => void} */
  const putText = (address, room, text) => memory().set([...new TextEncoder().encode(text).subarray(0, room - 1), 0], address);
  const wordsAt = (/** @type {number} */ address) => [...new Uint32Array(memory().buffer, address >>> 0, BINDINGS.length)];

  /**
   * A page is not told how much memory there is, so the budget alone counts.
   * @param {number[]} addresses of an Adapter's members
   * @returns {Promise<[number, string?]>}
   */
  async function start([mostBytes, freeBytes, worthwhile, name]) {
    if (!(adapter ??= await findAdapter())) return [ABSENT, "this browser offers WebGPU no GPU"];
    const { maxBufferSize, maxStorageBufferBindingSize } = adapter.limits;
    const requiredFeatures = ["shader-f16"].filter((feature) => adapter.features.has(feature));
    gpu ??= new Gpu(await adapter.requestDevice({ requiredFeatures, requiredLimits: { maxBufferSize, maxStorageBufferBindingSize } }), memory);
    const view = new DataView(memory().buffer);
    view.setBigUint64(mostBytes, BigInt(Math.min(maxBufferSize, maxStorageBufferBindingSize)), true);
    view.setBigUint64(freeBytes, 1n << 40n, true);
    view.setUint32(worthwhile, Number(!adapterFacts(adapter).software), true);
    view.setUint32(worthwhile + 4, requiredFeatures.length, true);
    putText(name, NAME_BYTES, adapterFacts(adapter).name);
    return [DONE];
  }

  /** @param {number} call @param {number} address */
  async function awaitCall(call, address) {
    const name = textAt(memory(), call >>> 0);
    const [why, room, ...words] = wordsAt(address);
    if (name === "drain") return gpu.read(0, 0, 0, 0).then(() => DONE, () => FAULT);
    const [outcome, message] = await (name === "start" ? start(words) : gpu.wait(words)).catch((error) => [FAULT, `the GPU failed: ${error.message}`]);
    if (message) putText(why, room, `${message}`);
    return outcome;
  }

  return {
    page_gpu: (/** @type {number} */ call, /** @type {number} */ address) => gpu.calls[textAt(memory(), call >>> 0)](...wordsAt(address)) ?? 0,
    page_gpu_await: new scope.WebAssembly.Suspending(awaitCall),
  };
}
