// Queues through the daemon in one run ("enqueue"), and reads the results in another. test_library.py drives it.
import NetQueue

struct Refusal: ServerError {
    let message: String
}

struct Note: DurableEndpoint {
    let text: String

    var request: Request<JSON> {
        Request(.post, "notes") {
            Body.json(["text": text])
            ErrorBody(Refusal.self)
        }
    }
}

let server = CommandLine.arguments[1]
let jar = CookieJar()
let client = try Client(server) {
    jar
    Auth.bearer("token")
}
let queue = RequestQueue.daemon(clients: [client])

if CommandLine.arguments[2] == "enqueue" {
    try await jar.setCookie("sid=1", from: server)
    let first = try await queue.enqueue(Note(text: "é\n"), using: client) { QueueOptions(key: "k1", priority: 3) }
    try await queue.enqueue(Note(text: "bad"), using: client)
    try await queue.enqueue(Request<Void>(.put, "notes/{{after/id}}"), using: client) { QueueOptions(after: first.id) }
    try await queue.enqueue(Note(text: "never"), using: client).cancel()
    // The server is down, so this returns at once and leaves everything pending.
    try await queue.drain(timeout: .seconds(3600))
    print(try await queue.pending().count, try await queue.pending(Note.self, using: client).map(\.endpoint.text))
} else {
    print(try await queue.drain(timeout: .seconds(60)))
    for note in try await queue.jobs(Note.self, using: client) {
        do {
            let response = try await note.ticket.response
            print(response.status, response.headers["X-Trace"] ?? "", response.value)
        } catch let error as RequestError {
            print(error.serverError?.message ?? error.kind.description)
        }
    }
}
