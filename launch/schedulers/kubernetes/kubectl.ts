// Writes Kubernetes objects as YAML, and submits them through kubectl.

import { resolve } from "node:path";
import { stringify } from "yaml";
import { flagArguments, shellQuote } from "../command-lines.js";
import { createPrivateFile, type Credentials, secretFileNames } from "../credentials.js";
import { runProgram } from "../programs.js";
import type { LaunchPlan } from "../request.js";
import type { LaunchTarget } from "./pods.js";

const REDACTION_NOTICE = "# The key and token are redacted. For manifests that can be submitted, give --write FILE.\n";

interface Objects {
  readonly credentials: Credentials;
  readonly notes: readonly string[];
  /** `redacted` names the files of `credentials` whose contents are left out. */
  create(redacted: readonly string[]): readonly object[];
  /** The object whose logs are followed, and the kinds of those that ending the launch deletes. */
  readonly logs: string;
  readonly kinds: string;
}

/** The command for a user's shell, with the launch's context and namespace. */
export const kubectlFor = ({ context, namespace }: LaunchTarget): string =>
  ["kubectl", ...flagArguments({ context, namespace })].map(shellQuote).join(" ");

export function planObjects(target: LaunchTarget, objects: Objects): LaunchPlan {
  const { name, namespace, context } = target;
  const textWithout = (redacted: readonly string[]): string => objects.create(redacted).map(toYaml).join("---\n");
  const text = textWithout([]);
  const secrets = secretFileNames(objects.credentials);
  const scope = flagArguments({ context, namespace });
  const kubectl = kubectlFor(target);
  return {
    preview: (secrets.length > 0 ? REDACTION_NOTICE : "") + textWithout(secrets),
    notes: objects.notes,
    async write(path) {
      await createPrivateFile(path, text);
      return `${kubectl} create -f ${shellQuote(resolve(path))}`;
    },
    async submit() {
      const create = (...more: string[]): Promise<string> =>
        runProgram("kubectl", [...scope, "create", "--filename=-", ...more], "Install it, or give --write FILE", text);
      // `create` replaces nothing, but goes on past an object that is refused.
      await create("--dry-run=server");
      await create();
      return {
        id: name,
        follow: `${kubectl} logs --follow ${objects.logs}`,
        cancel: `${kubectl} delete ${objects.kinds} --selector=app.kubernetes.io/instance=${name}`,
      };
    },
  };
}

/** Kubernetes reads YAML 1.1, in which `no` is false and U+0085 ends a line, so all text is quoted and in ASCII. */
function toYaml(object: object): string {
  const options = { defaultStringType: "QUOTE_DOUBLE", defaultKeyType: "PLAIN", doubleQuotedAsJSON: true } as const;
  return stringify(object, { ...options, lineWidth: 0, aliasDuplicateObjects: false }).replaceAll(
    /[^\n -~]/gu,
    (character) => `\\U${character.codePointAt(0)!.toString(16).padStart(8, "0")}`,
  );
}
