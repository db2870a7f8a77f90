import FoundationEssentials
import Glibc
import NetQueueCore

/// The entry point of `netqueue`: it parses the command line, runs the command and reports any error.
package enum CommandLineTool {
    /// Runs the process's command line and returns its exit status.
    ///
    /// Commands run on the main actor. Nothing else uses it, so they may block on the terminal and on files.
    @MainActor
    package static func run() async -> Int32 {
        signal(SIGPIPE, SIG_IGN)
        do {
            return try await perform(CommandLineParser.parse(rawArguments)).rawValue
        } catch {
            return CommandError(error).report().rawValue
        }
    }

    @MainActor
    private static func perform(_ invocation: CommandLineParser.Invocation) async throws -> ExitStatus {
        switch invocation {
        case .run(let command, let arguments): return try await command.run(arguments)
        case .help(let words): try Output.standard.print(Help.page(for: words, width: Output.standard.width))
        case .version: try Output.standard.print("netqueue \(netqueueVersion)")
        }
        return .done
    }

    /// The arguments as bytes. `CommandLine.arguments` would replace bytes that are not UTF-8, which a body may hold.
    private static var rawArguments: [Data] {
        (0..<Int(CommandLine.argc)).dropFirst().compactMap { index in
            CommandLine.unsafeArgv[index].map { Data(bytes: $0, count: strlen($0)) }
        }
    }
}
