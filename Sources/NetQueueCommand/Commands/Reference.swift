import NetQueueCore

extension Command {
    static let completions = Command(
        name: "completions", operands: .one("SHELL", completes: .words(["bash", "zsh", "fish"])),
        summary: "Print completions for bash, zsh or fish", examples: ["source <(netqueue completions bash)"]
    ) { arguments in
        switch arguments.operands.first {
        case "zsh": try Output.standard.write(ZshCompletions.script)
        case "fish": try Output.standard.write(FishCompletions.script)
        default: try Output.standard.write(BashCompletions.script)
        }
        return .done
    }

    static let manual = Command(
        name: "manual", operands: .optional("PROGRAM", completes: .words(["netqueue", "netqueued"])),
        summary: "Print the man page of netqueue or netqueued, as roff", examples: ["netqueue manual | man -l -"]
    ) { arguments in
        try Output.standard.write((arguments.operands == ["netqueued"] ? ManualPage.daemon : .command).text)
        return .done
    }

    static let help: Command = Command(
        name: "help", operands: Operands(synopsis: "[COMMAND]", count: 0...2), summary: "Show help for a command"
    ) { arguments in
        guard !all(startingWith: arguments.operands).isEmpty else {
            let name = arguments.operands.joined(separator: " ")
            throw InputError("unknown command \(name.quoted); did you mean \(name.closest(in: all.map(\.name)))?")
        }
        try Output.standard.print(Help.page(for: arguments.operands, width: Output.standard.width))
        return .done
    }
}
