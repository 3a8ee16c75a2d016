// Serves a run's model over HTTP, to this machine alone.
//   node examples/serving/server.mjs DIR [PORT]
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { BusyError, loadModel, UsageError } from "scull";

const MAX_BODY_BYTES = 2 ** 20;

const [dir = "run", port = 8080] = process.argv.slice(2);
const model = await loadModel(dir);

async function answer(request) {
  switch (`${request.method} ${request.url}`) {
    case "GET /":
      return [200, { columns: model.columns, classes: model.classes }];
    case "POST /predict":
      if (!(request.headers["content-length"] <= MAX_BODY_BYTES))
        return [413, { error: `expected a Content-Length of at most ${MAX_BODY_BYTES}` }];
      return [200, await model.predict(await json(request))];
    case "POST /reload":
      await model.swap();
      return [200, {}];
    default:
      return [404, { error: "expected GET /, POST /predict or POST /reload" }];
  }
}

function statusOf(error) {
  if (error instanceof UsageError || error instanceof SyntaxError) return 400;
  return error instanceof BusyError ? 503 : 500;
}

const server = createServer(async (request, response) => {
  const [status, body] = await answer(request).catch((error) => [statusOf(error), { error: error.message }]);
  response.writeHead(status, { "content-type": "application/json" }).end(`${JSON.stringify(body)}\n`);
});
server.listen(Number(port), "127.0.0.1", () => console.log(`Listening at http://127.0.0.1:${server.address().port}`));
