import FoundationEssentials
import Glibc

/// The entry point of `netqueue`: it parses the command line, runs the command and reports any error.
package enum CommandLineTool {
    /// Runs the process's command line and returns its exit status.
    ///
    /// Commands run on the main actor. Nothing else uses it, so they may block on the terminal and on files.
    @MainActor
    package static func run() async -> Int32 {
        signal(SIGPIPE, SIG_IGN)
        do {
            let (command, arguments) = try CommandLineParser.parse(rawArguments)
            do { try await command.run(arguments) } catch { throw await CommandError(error, from: arguments.daemon) }
            return ExitStatus.done.rawValue
        } catch {
            return CommandError(error).report().rawValue
        }
    }

    /// The arguments as bytes. `CommandLine.arguments` would replace bytes that are not UTF-8, which a body may hold.
    private static var rawArguments: [Data] {
        (0..<Int(CommandLine.argc)).dropFirst().compactMap { index in
            CommandLine.unsafeArgv[index].map { Data(bytes: $0, count: strlen($0)) }
        }
    }
}
