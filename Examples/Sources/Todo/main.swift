import Dispatch
import FoundationEssentials
import Glibc

func fail(_ message: String, status: Int32) -> Never {
    _ = write(STDERR_FILENO, message + "\n", message.utf8.count + 1)
    exit(status)
}

guard CommandLine.arguments.count == 2 else { fail("usage: Todo SERVER", status: 2) }

// Reading the terminal blocks, so it has a thread of its own.
let commands = AsyncStream<String> { commands in
    DispatchQueue.global().async {
        while let line = readLine() { commands.yield(line) }
        commands.finish()
    }
}

do {
    let folder = ProcessInfo.processInfo.environment["TODO_HOME"] ?? "todo-data"
    try await TodoList(server: CommandLine.arguments[1], folder: folder).run(commands)
} catch {
    fail("Todo: \(error)", status: 1)
}
