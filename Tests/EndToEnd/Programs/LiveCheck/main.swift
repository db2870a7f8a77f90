// Follows a list and a daemon's queue, prints each value as a line, and queues what it reads from standard input.
// test_library.py drives it.
import Dispatch
import Glibc
import NetQueue

struct AddNote: DurableEndpoint {
    let text: String

    var request: Request<Void> {
        Request(.post, "inbox") {
            Body.json(["text": text])
            Invalidates("notes")
        }
    }
}

func report(_ values: Any...) {
    let line = values.map { "\($0)" }.joined(separator: " ") + "\n"
    _ = write(STDOUT_FILENO, line, line.utf8.count)
}

let mode = CommandLine.arguments[2]
let client = try Client(CommandLine.arguments[1]) {
    if mode != "uncached", mode != "watch" { ResponseCache(storage: try SQLiteStorage(path: "cache.db")) }
}
let queue = RequestQueue.daemon(clients: [client])
let notes = Request<String>("notes")

switch mode {
case "read":
    report(try await client.send(notes))
case "enqueue":
    try await queue.enqueue(AddNote(text: "unobserved"), using: client)
case "chain":
    _ = try await client.send(notes)
    let added = try await queue.enqueue(AddNote(text: "first"), using: client)
    try await added.value
    report(try await client.send(notes))
    try await queue.enqueue(Request<Void>(.put, "inbox/\(added.placeholder("/id"))"), using: client).value
case "watch":
    // It has no cache, and stays alive after the loop, so that what the loop has left open can be seen.
    // The loop is in a task, since the compiler keeps the iterator of a top-level loop for ever.
    try await Task {
        for try await response in client.updates(of: notes) {
            report(response.value)
            if response.value == "2" { break }
        }
    }.value
    withExtendedLifetime(queue) { _ = readLine() }
case "events":
    for try await event in client.events(Request<Void>("feed")) { report(event.data) }
default:
    let texts = AsyncStream<String> { texts in
        DispatchQueue.global().async {
            while let line = readLine() { texts.yield(line) }
            texts.finish()
        }
    }
    try await withThrowingTaskGroup { [client, queue, notes] group in
        group.addTask {
            // Without a cache, a fetch during the outage throws.
            let updates = client.updates(of: notes).makeAsyncIterator()
            while !Task.isCancelled {
                if let response = try? await updates.next() { report("notes", response.value) }
            }
        }
        group.addTask {
            for try await edits in queue.changes(of: AddNote.self, using: client) {
                report("edits", edits.map(\.endpoint.text))
            }
        }
        group.addTask {
            for try await status in queue.statuses { report("status", status.waiting, status.isOffline) }
        }
        for await text in texts { try await queue.enqueue(AddNote(text: text), using: client) }
        group.cancelAll()
        try await group.waitForAll()
    }
}
