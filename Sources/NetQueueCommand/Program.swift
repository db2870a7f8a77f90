import FoundationEssentials
import Glibc
import NetQueueCore

/// The `netqueue` program.
package enum Program {
    /// Runs the process's command line and returns its exit status.
    ///
    /// Commands run on the main actor, which is theirs alone, so they may block on the terminal and on their files.
    @MainActor
    package static func run() async -> Int32 {
        signal(SIGPIPE, SIG_IGN)
        do {
            return try await perform(CommandLineParser.parse(rawArguments)).rawValue
        } catch {
            return Failure(error).report().rawValue
        }
    }

    @MainActor
    private static func perform(_ request: CommandLineParser.Request) async throws -> ExitStatus {
        switch request {
        case .run(let command, let arguments): return try await command.run(arguments)
        case .help(let words): try Output.standard.print(Help.page(for: words, width: Output.standard.width))
        case .version: try Output.standard.print("netqueue \(netqueueVersion)")
        }
        return .done
    }

    /// `CommandLine.arguments` would replace bytes that are not UTF-8, which a body may hold.
    private static var rawArguments: [Data] {
        (0..<Int(CommandLine.argc)).dropFirst().compactMap { index in
            CommandLine.unsafeArgv[index].map { Data(bytes: $0, count: strlen($0)) }
        }
    }
}
