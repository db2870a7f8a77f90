import Glibc
import NetQueue

/// What the terminal shows: the server's list, with the queued edits laid over it.
struct Screen {
    private struct Row {
        let id: TodoID
        var title: String
        var isDone = false
        var isSent = false
    }

    private static let help = "login USER PASSWORD | add TITLE | rename ROW TITLE | done ROW | sync | dismiss"

    var list: Result<Response<[Todo]>, any Error>?
    var edits: [Queued<Edit>] = []
    var status = QueueStatus()
    var notice: String?

    /// Rows are counted from 1.
    func id(ofRow number: Int) -> TodoID? { zip(1..., rows).first { $0.0 == number }?.1.id }

    func draw(replacing old: Screen) {
        guard lines != old.lines else { return }
        // Titles come from a server, so they must not be able to control the terminal.
        let safe = lines.map {
            $0.filter { $0.unicodeScalars.allSatisfy { $0.properties.generalCategory != .control } }
        }
        let clear = isatty(STDOUT_FILENO) == 1 ? "\u{1B}[H\u{1B}[J" : ""
        let text = clear + (safe + [Self.help, ""]).joined(separator: "\n")
        _ = write(STDOUT_FILENO, text, text.utf8.count)
    }

    private var rows: [Row] {
        let todos = (try? list?.get().value) ?? []
        var rows = todos.map { Row(id: .known($0.id), title: $0.title, isDone: $0.done, isSent: true) }
        func change(_ id: TodoID, _ edit: (inout Row) -> Void) {
            guard let position = rows.firstIndex(where: { $0.id == id }) else { return }
            rows[position].isSent = false
            edit(&rows[position])
        }
        for edit in edits where edit.status.state != .failed {
            switch edit.endpoint {
            case .add(let title): rows.append(Row(id: .pending(edit.ticket.placeholder("/id")), title: title))
            case .rename(let id, let title): change(id) { $0.title = title }
            case .finish(let id): change(id) { $0.isDone = true }
            }
        }
        return rows
    }

    private var lines: [String] {
        var lines = zip(1..., rows).map { number, row in
            "\(number) [\(row.isDone ? "x" : " ")] \(row.title)\(row.isSent ? "" : " (not sent yet)")"
        }
        for edit in edits where edit.status.state == .failed { lines.append("Failed: \(edit.status.note ?? "")") }
        switch list {
        case .success(let response) where response.source == .stale: lines.append("This is a saved copy.")
        case .failure(let error): lines.append("No list: \(error)")
        case .success, nil: break
        }
        if status.waiting > 0 {
            let cause = status.needsLogin ? " for a login" : status.isOffline ? " for the network" : ""
            lines.append("\(status.waiting) waiting\(cause).")
        }
        return lines + [notice].compactMap(\.self)
    }
}
