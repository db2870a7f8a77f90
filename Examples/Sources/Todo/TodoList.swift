import NetQueue

/// A to-do list that works the same with and without a network. It draws itself whenever anything changes.
@MainActor final class TodoList {
    private let client: Client
    private let queue: RequestQueue
    private var screen = Screen() {
        didSet { screen.draw(replacing: oldValue) }
    }

    init(server: String, folder: String) async throws {
        client = try Client(server) {
            Deadline(.seconds(30))
            ErrorBody(TodoError.self, at: "error")
            CookieJar(storage: try FileStorage(path: folder + "/cookies"))
            ResponseCache(storage: try SQLiteStorage(path: folder + "/cache.db"), offline: .always)
        }
        queue = try await RequestQueue.embedded(path: folder + "/queue", clients: [client])
    }

    /// Keeps the screen current, and carries out commands until they end.
    func run(_ commands: AsyncStream<String>) async throws {
        try await withThrowingTaskGroup { group in
            group.addTask { await self.followList() }
            group.addTask { try await self.followEdits() }
            group.addTask { try await self.followStatus() }
            for await command in commands { await perform(command) }
            group.cancelAll()
            try await group.waitForAll()
        }
        try await queue.close()
    }

    /// An error, as before the first login, does not end the updates.
    private func followList() async {
        let updates = client.updates(of: ListTodos()).makeAsyncIterator()
        while true {
            do {
                guard let list = try await updates.next() else { return }
                screen.list = .success(list)
            } catch {
                screen.list = .failure(error)
            }
        }
    }

    private func followEdits() async throws {
        for try await edits in queue.changes(of: Edit.self, using: client) { screen.edits = edits }
    }

    private func followStatus() async throws {
        for try await status in queue.statuses { screen.status = status }
    }

    private func perform(_ command: String) async {
        let words = command.split(separator: " ").map(String.init)
        let row = words.dropFirst().first.flatMap { Int($0) }.flatMap(screen.id(ofRow:))
        screen.notice = nil
        do {
            switch (words.first, row) {
            case ("login", _) where words.count == 3:
                try await client.send(LogIn(user: words[1], password: words[2]))
            case ("add", _) where words.count > 1:
                try await queue.enqueue(Edit.add(title: words[1...].joined(separator: " ")), using: client)
            case ("rename", let id?) where words.count > 2:
                try await queue.enqueue(Edit.rename(id, title: words[2...].joined(separator: " ")), using: client)
            case ("done", let id?):
                try await queue.enqueue(Edit.finish(id), using: client)
            case ("sync", _):
                try await queue.flush()
                try await client.outdateCopies(under: "todos")
            case ("dismiss", _):
                for edit in screen.edits where edit.status.state == .failed { try await edit.ticket.remove() }
            default:
                screen.notice = "That is not a command, or there is no such row."
            }
        } catch {
            screen.notice = "\(error)"
        }
    }
}
