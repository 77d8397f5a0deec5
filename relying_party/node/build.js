// Makes build/. npm runs this before it packs the package, and when it installs it from git.

import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

import { buildSync } from "esbuild";

const target = "wasm32-unknown-unknown";
const env = { ...process.env, RUSTFLAGS: "-C target-feature=+simd128" };
const run = (program, ...words) => execFileSync(program, words, { env, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });

if (!existsSync(run("rustc", "--print", "target-libdir", "--target", target).trim())) run("rustup", "target", "add", target);
run("cargo", "build", "--locked", "-p", "pqsk-wasm", "--target", target, "--profile", "wasm");
const compiled = JSON.parse(run("cargo", "metadata", "--format-version=1", "--no-deps")).target_directory;

rmSync("build", { recursive: true, force: true });
mkdirSync("build");
copyFileSync(`${compiled}/${target}/wasm/pqsk_wasm.wasm`, "build/core.wasm");
copyFileSync("../web/pqsk.js", "build/browser.js");
copyFileSync("../../LICENSE", "build/LICENSE");

// A bundler carries along what a module imports, and not the files that it reads.
for (const [file, encoding] of [["core.wasm", "base64"], ["browser.js", "utf8"]]) {
  writeFileSync(`build/${file}.cjs`, `module.exports = ${JSON.stringify(readFileSync(`build/${file}`, encoding))};\n`);
}

// For loaders that cannot require an ES module, such as Jest's.
buildSync({
  entryPoints: ["lib/index.js", "lib/express.js", "lib/playwright.js"],
  bundle: true,
  platform: "node",
  external: ["pqsk", "express", "*.cjs"],
  define: { "import.meta.dirname": "__dirname" },
  outdir: "build",
  outExtension: { ".js": ".cjs" },
});

// Both kinds of TypeScript project can import CommonJS's types.
execFileSync("tsc", { stdio: "inherit" });
writeFileSync("build/types/package.json", '{ "type": "commonjs" }\n');
