import NetQueueArguments
import NetQueueCore

/// Builds the help pages from the definitions in ``Command/sections``.
enum Help {
    /// The page of one command, or a list of those whose names start with `words`.
    static func page(for words: [String], width: Int) -> [TextLine] {
        let width = min(max(width, 50), 100)
        if let command = Command.all.first(where: { $0.words == words }) { return page(for: command, width: width) }
        var blocks: [[TextLine]] = [
            ["\("netqueue", .strong): HTTP that survives a bad network"],
            ["\("Usage:", .strong) netqueue [--socket PATH] COMMAND [OPTIONS]"],
        ]
        for (title, commands) in Command.sections {
            let rows = commands.filter { $0.words.starts(with: words) }.map { ($0.name, $0.summary) }
            blocks.append(section(title, rows, termWidth: 21, width: width))
        }
        blocks.append(options("Options", Option.common, termWidth: 21, width: width))
        return (blocks + [["See `netqueue help COMMAND` for more."]]).paragraphs
    }

    private static func page(for command: Command, width: Int) -> [TextLine] {
        var blocks: [[TextLine]] = [["\("Usage:", .strong) \(command.synopsis)"]]
        blocks += ([command.summary + "."] + command.details).map { $0.lines(width: width) }
        blocks += command.groups.map { options($0.title, $0.options, width: width) }
        blocks.append(options("Common options", command.commonOptions.filter { $0 != .version }, width: width))
        if !command.examples.isEmpty {
            blocks.append([TextLine("Examples", .strong)] + command.examples.map { TextLine($0) }.indented(by: 2))
        }
        return blocks.paragraphs
    }

    private static func options(_ title: String, _ options: [Option], termWidth: Int = 27, width: Int) -> [TextLine] {
        let rows = options.map { (($0.letter == nil ? "    " : "") + $0.synopsis, $0.summary) }
        return section(title, rows, termWidth: termWidth, width: width)
    }

    private static func section(_ title: String, _ rows: [(String, String)], termWidth: Int, width: Int) -> [TextLine] {
        if rows.isEmpty { return [] }
        let lines = rows.flatMap { term, meaning -> [TextLine] in
            let text = meaning.lines(width: width - termWidth - 2)
            guard term.count + 2 <= termWidth else { return [TextLine(term, .accent)] + text.indented(by: termWidth) }
            return text.hanging(after: TextLine(term, .accent).padded(to: termWidth))
        }
        return [TextLine(title, .strong)] + lines.indented(by: 2)
    }
}

extension Command {
    /// What --version runs. It is not in ``sections``, so it cannot be named as a command.
    static let version = Command(name: "version", summary: Option.version.summary) { _ in
        try Output.standard.print("netqueue \(netqueueVersion)")
    }

    static let help: Command = Command(
        name: "help", operands: Operands(synopsis: "[COMMAND]", count: 0...2), summary: "Show help for a command"
    ) { arguments in
        guard !all(startingWith: arguments.operands).isEmpty else {
            let name = arguments.operands.joined(separator: " ")
            throw InputError("unknown command \(name.quoted); did you mean \(name.closest(in: all.map(\.name)))?")
        }
        try Output.standard.print(Help.page(for: arguments.operands, width: Output.standard.width))
    }
}
