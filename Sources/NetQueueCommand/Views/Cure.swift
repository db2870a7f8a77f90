import NetQueueCore
import NetQueueWire

/// Advice that may end with a shell command, as status and the doctor give it.
struct Cure {
    private(set) var advice: String
    private(set) var command: String?

    init(_ text: String, command: String?) {
        guard let command, text.hasSuffix(command) else {
            advice = text
            return
        }
        (advice, self.command) = (String(text.dropLast(command.count)), command)
    }

    var text: String { advice + (command ?? "") }

    /// With a command that names the socket, if a plain `netqueue` would reach another daemon.
    func addressing(socket: String) -> Cure {
        let program = "netqueue "
        guard let command, command.hasPrefix(program), socket != DaemonSocket.find() else { return self }
        var cure = self
        cure.command = "\(program)--socket \(socket.shellWord) \(command.dropFirst(program.count))"
        return cure
    }

    /// The command on lines of its own, broken only where a shell would join it, so that it can be pasted.
    func commandLines(width: Int) -> [Line] { (command?.foldedAsCommand(to: width) ?? []).map { Line($0, .accent) } }
}

extension StatusView {
    func addressing(socket: String) -> StatusView {
        var status = self
        for (index, problem) in problems.enumerated() {
            let cure = Cure(problem.cure, command: problem.command).addressing(socket: socket)
            (status.problems[index].cure, status.problems[index].command) = (cure.text, cure.command)
        }
        return status
    }
}
