// The project's own lint rule: one declaration on a line, so neither `let a, b` nor `const [a, b] = [1, 2]`.

const isTuple = ({ id, init }) =>
  id.type === "ArrayPattern" &&
  init?.type === "ArrayExpression" &&
  init.elements.every(({ type }) => type !== "SpreadElement");

const oneDeclaration = {
  create: (context) => ({
    VariableDeclaration(node) {
      if (node.parent.type === "ForStatement") return;
      if (node.declarations.length > 1 || isTuple(node.declarations[0]))
        context.report({ node, message: "Declare one variable on a line." });
    },
  }),
};

export default { meta: { name: "scull" }, rules: { "one-declaration": oneDeclaration } };
