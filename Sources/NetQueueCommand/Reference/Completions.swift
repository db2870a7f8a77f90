import NetQueueArguments
import NetQueueCore

/// The options and operands that may follow a full or partial command name. Each shell's script is built from these.
struct CompletionContext {
    static let all: [CompletionContext] = {
        let families = Command.words(after: []).filter { word in !Command.all.contains { $0.name == word } }
        let partial = ([[]] + families.map { [$0] }).map { (words: [String]) in
            CompletionContext(
                name: words.joined(), options: Option.common, operand: .words(Command.words(after: words)))
        }
        return partial
            + Command.all.map { command in
                let operand = command.name == "help" ? .words(Command.words(after: [])) : command.operands.completion
                return CompletionContext(name: command.name, options: command.options, operand: operand)
            }
    }()

    /// Empty before any command.
    let name: String
    let options: [Option]
    let operand: Option.Completion

    /// The description that a shell shows beside `word`, if it names a command.
    func summary(of word: String) -> String {
        let words = (name.isEmpty || name == "help" ? [] : [name]) + [word]
        return Command.all.first { $0.words == words }?.summary ?? Command.words(after: words).joined(separator: ", ")
    }
}

// Each script finds the command name among the words typed so far, and then offers what that context allows.

private let names = CompletionContext.all.map(\.name).filter { !$0.isEmpty }.map(\.shellWord)

enum BashCompletions {
    static var script: String {
        """
        # bash completion for netqueue
        _netqueue() {
            local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
            local name='' word options='' choices='' files=''
            # bash makes three words of --name=value.
            if [[ $current == = ]]; then
                current=''
            elif [[ $previous == = ]]; then
                previous=${COMP_WORDS[COMP_CWORD - 2]}
            fi
            for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
                case ${name:+$name }$word in
                    \(names.joined(separator: "|"))) name=${name:+$name }$word ;;
                esac
            done
            case $name in
        \(CompletionContext.all.map(branch).joined(separator: "\n"))
            esac
            if [[ $current == -* ]]; then
                mapfile -t COMPREPLY < <(compgen -W "$options" -- "$current")
            elif [[ $files ]]; then
                compopt -o filenames 2>/dev/null
                mapfile -t COMPREPLY < <(compgen -f -- "$current")
            else
                mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
            fi
        }
        complete -F _netqueue netqueue

        """
    }

    private static func branch(for context: CompletionContext) -> String {
        var body = ["options=\(context.options.map(\.flag).joined(separator: " ").shellWord)", "case $previous in"]
        for option in context.options where option.value != nil {
            body.append("    \(option.spellings.joined(separator: "|"))) \(offer(option.completion)) ;;")
        }
        body += ["    *) \(offer(context.operand)) ;;", "esac", ";;"]
        return (["        \(context.name.shellWord))"] + body).joined(separator: "\n            ")
    }

    private static func offer(_ completion: Option.Completion) -> String {
        switch completion {
        case .nothing: ":"
        case .file: "files=yes"
        case .words(let words): "choices=" + words.joined(separator: " ").shellWord
        }
    }
}

enum ZshCompletions {
    static var script: String {
        """
        #compdef netqueue
        _netqueue() {
            local name='' index start=1
            for (( index = 2; index < CURRENT; index++ )); do
                case ${name:+$name }$words[index] in
                    \(names.joined(separator: "|"))) name=${name:+$name }$words[index] start=$index ;;
                esac
            done
            words=("${(@)words[start,-1]}")
            (( CURRENT -= start - 1 ))
            case $name in
        \(CompletionContext.all.map(branch).joined(separator: "\n"))
            esac
        }
        if [[ $funcstack[1] == _netqueue ]]; then _netqueue "$@"; else compdef _netqueue netqueue; fi

        """
    }

    private static func branch(for context: CompletionContext) -> String {
        let options = context.options.flatMap { option in
            option.spellings.map { spelling in
                let value = option.value.map { ":\(escaped($0)):\(action(option.completion))" } ?? ""
                let joining = option.value == nil ? "" : spelling == option.flag ? "=" : "+"
                return "*\(spelling)\(joining)[\(escaped(option.shortSummary))]\(value)"
            }
        }
        let specifications = (options + ["*:argument:\(action(context.operand))"]).map(\.shellWord)
        return (["        \(context.name.shellWord)) _arguments -s -S"] + specifications)
            .joined(separator: " \\\n            ") + " ;;"
    }

    private static func action(_ completion: Option.Completion) -> String {
        switch completion {
        case .nothing: " "
        case .file: "_files"
        case .words(let words): "(\(words.joined(separator: " ")))"
        }
    }

    private static func escaped(_ text: String) -> String {
        text.map { "[]:".contains($0) ? "\\\($0)" : "\($0)" }.joined()
    }
}

enum FishCompletions {
    static var script: String {
        """
        # fish completion for netqueue
        function __netqueue_is
            set -l name
            for word in (commandline -opc)[2..-1]
                contains -- (string join -- ' ' $name $word) \(names.joined(separator: " "))
                and set -a name $word
            end
            test "$name" = "$argv"
        end
        complete -c netqueue -f
        \(CompletionContext.all.flatMap(rules).joined(separator: "\n"))

        """
    }

    private static func rules(for context: CompletionContext) -> [String] {
        var rules = context.options.map { option -> String in
            let value =
                switch option.completion {
                case .nothing: option.value == nil ? "" : " -x"
                case .file: " -r -F"
                case .words(let words): " -x -a " + words.joined(separator: " ").shellWord
                }
            let letter = option.letter.map { "-s \(String($0).shellWord) " } ?? ""
            return "\(letter)-l \(option.name)\(value) -d \(option.shortSummary.shellWord)"
        }
        switch context.operand {
        case .nothing: break
        case .file: rules.append("-F")
        case .words(let words): rules += words.map { "-a \($0) -d \(context.summary(of: $0).shellWord)" }
        }
        return rules.map { "complete -c netqueue -n \("__netqueue_is \(context.name)".trimmed.shellWord) \($0)" }
    }
}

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
    }
}
