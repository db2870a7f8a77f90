import FoundationEssentials
import Glibc

func fail(_ message: String, status: Int32) -> Never {
    _ = write(STDERR_FILENO, message + "\n", message.utf8.count + 1)
    exit(status)
}

let usage = "usage: Todo SERVER (login USER | list | add TITLE | rename ID TITLE)"
let arguments = Array(CommandLine.arguments.dropFirst())
guard arguments.count >= 2 else { fail(usage, status: 2) }

do {
    let folder = ProcessInfo.processInfo.environment["TODO_HOME"] ?? "todo-data"
    let list = try await TodoList(server: arguments[0], folder: folder)
    switch (arguments[1], arguments.count - 2) {
    case ("login", 1):
        try await list.logIn(user: arguments[2], password: readLine() ?? "")
    case ("list", 0):
        break
    case ("add", 1):
        try await list.enqueue(.add(title: arguments[2]))
    case ("rename", 2):
        guard let id = Int(arguments[2]) else { fail(usage, status: 2) }
        try await list.enqueue(.rename(id: id, title: arguments[3]))
    default:
        fail(usage, status: 2)
    }
    for line in try await list.lines() { print(line) }
    try await list.close()
} catch {
    fail("Todo: \(error)", status: 1)
}
