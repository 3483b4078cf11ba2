// Unpacks the Kinesis records on stdin with the library in the first argument, and has it check their digests.
const library = require(process.argv[2]);
const results = JSON.parse(require("fs").readFileSync(0, "utf8")).map((record) => {
  let result;
  library.deaggregateSync(record, true, (error, records) => {
    result = result || (error ? { error: error.message } : { records });
  });
  return result;
});
console.log(JSON.stringify(results));
