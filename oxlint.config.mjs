/** The source folders, from the top down. A folder imports only from those after it, through their index.ts. */
export const folders = `
  cli serve api tools launch convert trainer report inference checkpoint job data
  pserver collective gradientmachine optimizers embedding compute files rpc proto util
`.match(/\S+/g);

function importRule(folder, i) {
  const forbidden = folders.filter((other) => other !== folder).map((other) => `../**/${other}/**`);
  const allowed = folders.slice(i + 1).map((lower) => `!../**/${lower}/index.js`);
  const patterns = [
    { group: [...forbidden, ...allowed], message: "Import only from a lower folder, through its index.js." },
  ];
  return { files: [`${folder}/**`], rules: { "no-restricted-imports": ["error", { patterns }] } };
}

export default {
  plugins: ["typescript", "unicorn", "oxc", "import"],
  jsPlugins: ["./scripts/lint-rules.mjs"],
  categories: { correctness: "error" },
  ignorePatterns: ["dist/", "proto/generated/", ".cache/"],
  rules: {
    eqeqeq: ["error", "smart"],
    "prefer-const": "error",
    "import/no-cycle": "error",
    "typescript/no-misused-promises": "error",
    "unicorn/prefer-node-protocol": "error",
  },
  overrides: [
    {
      files: folders.map((folder) => `${folder}/**`),
      rules: {
        "no-console": "error",
        "no-sequences": ["error", { allowInParentheses: false }],
        "scull/one-declaration": "error",
        "typescript/no-explicit-any": "error",
        "typescript/explicit-module-boundary-types": "error",
      },
    },
    { files: ["cli/**"], rules: { "no-console": "off" } },
    ...folders.map(importRule),
  ],
};
