// Runs a job in onnxruntime-web's WebAssembly provider: `node node_runner.cjs JOB.json`.
"use strict";
const fs = require("node:fs");
const path = require("node:path");

const NOT_INSTALLED = 6;
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

function load(ort, tensor) {
  const data = tensor.strings ?? new ARRAYS[tensor.type](new Uint8Array(fs.readFileSync(tensor.file)).buffer);
  return new ort.Tensor(tensor.type, data, tensor.shape);
}

function store({ type, dims, data }, file) {
  if (type === "string") return { type, shape: dims, strings: data };
  fs.writeFileSync(file, new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  return { type, shape: dims, file };
}

async function runJob(ort, jobPath) {
  const job = JSON.parse(fs.readFileSync(jobPath, "utf8"));
  const beside = (file, name) => path.join(path.dirname(file), name);
  const externalData = job.data.map((name) => ({ path: name, data: fs.readFileSync(beside(job.model, name)) }));
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(job.model), { externalData });
  const results = [];
  for (const [number, tensors] of job.runs.entries()) {
    const outputs = await session.run(Object.fromEntries(tensors.map((x) => [x.name, load(ort, x)])));
    results.push(job.outputs.map((name, at) => store(outputs[name], beside(jobPath, `output-${number}-${at}`))));
  }
  fs.writeFileSync(beside(jobPath, "results.json"), JSON.stringify(results));
}

function fail(message, status) {
  fs.writeSync(2, `\n${message.replace(/\s+/g, " ").trim()}\n`);
  process.exit(status);
}

try {
  require.resolve("onnxruntime-web");
} catch {
  fail("it is not installed", NOT_INSTALLED);
}
runJob(require("onnxruntime-web"), process.argv[2]).catch((error) => fail(String(error.message ?? error), 1));
