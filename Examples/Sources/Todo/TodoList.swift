import NetQueue

/// A to-do list that works the same with and without a network.
struct TodoList {
    private let client: Client
    private let queue: RequestQueue

    init(server: String, folder: String) async throws {
        client = try Client(server) {
            Timeout(.seconds(3))
            ErrorBody(TodoError.self, at: "error")
            CookieJar(storage: try FileStorage(path: folder + "/cookies"))
            ResponseCache(storage: try SQLiteStorage(path: folder + "/cache.db"))
        }
        queue = try await RequestQueue.embedded(path: folder + "/queue", clients: [client])
    }

    func logIn(user: String, password: String) async throws {
        try await client.send(LogIn(user: user, password: password))
    }

    /// Once this returns the edit is on disk, and goes out with whatever login is current then.
    func enqueue(_ edit: Edit) async throws { try await queue.enqueue(edit, using: client) }

    /// Tries to deliver the queued edits, and returns the list with those that are still pending applied to it.
    func lines() async throws -> [String] {
        try await queue.drain(timeout: .seconds(2))
        let pending = try await queue.pending(Edit.self, using: client)
        let response = try await client.response(for: ListTodos())

        var rows = response.value.map { (id: String($0.id), text: $0.title) }
        for edit in pending {
            switch edit.endpoint {
            case .add(let title):
                rows.append(("+", "\(title) (not sent yet)"))
            case .rename(let id, let title):
                if let row = rows.firstIndex(where: { $0.id == String(id) }) {
                    rows[row].text = "\(title) (not sent yet)"
                }
            }
        }
        let notes = (response.source == .stale ? ["Offline: this is a saved copy."] : []) + (try await takeFailures())
        return rows.map { "\($0.id) \($0.text)" } + notes
    }

    /// Reports each edit that the server refused, in this run or an earlier one, and forgets it.
    private func takeFailures() async throws -> [String] {
        var reports: [String] = []
        for edit in try await queue.jobs(Edit.self, using: client, in: [.failed]) {
            do {
                _ = try await edit.ticket.value
            } catch let error as RequestError {
                reports.append("Refused: \(error.serverError?.message ?? error.message)")
                try await edit.ticket.remove()
            }
        }
        return reports
    }

    func close() async throws { try await queue.close() }
}
