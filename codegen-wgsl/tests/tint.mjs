// Passes every .wgsl file under a folder through Tint, Chrome's shader compiler. It needs no GPU.
//
//     npm install webgpu && node codegen-wgsl/tests/tint.mjs target/tmp/shaders

import { readFileSync, readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const { create } = await import(createRequire(`${process.cwd()}/`).resolve("webgpu"));
// The device lives only as long as something holds this.
globalThis.gpu = create(["backend=null"]);
const adapter = await gpu.requestAdapter();
const device = await adapter.requestDevice({ requiredFeatures: ["subgroups"] });

const folder = process.argv[2];
const names = readdirSync(folder, { recursive: true }).filter((name) => name.endsWith(".wgsl"));
let refused = 0;
for (const name of names) {
  device.pushErrorScope("validation");
  device.createShaderModule({ code: readFileSync(join(folder, name), "utf8") });
  const error = await device.popErrorScope();
  if (error) {
    console.error(`${name}: ${error.message}`);
    refused += 1;
  }
}
console.log(`Tint accepted ${names.length - refused} of ${names.length} shaders`);
process.exit(refused || !names.length ? 1 : 0);
