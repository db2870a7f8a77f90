import FoundationEssentials
import Glibc
import NetQueueSystem

/// `fuzzer` lists the targets. `fuzzer TARGET CORPUS [FLAG…]` seeds that folder and hands over to libFuzzer.
@main enum Fuzzer {
    fileprivate static let target = FuzzTarget.all.first { $0.name == CommandLine.arguments.dropFirst().first }

    static func main() throws {
        guard let target, CommandLine.argc > 2 else {
            for target in FuzzTarget.all { print(target) }
            exit(CommandLine.argc == 1 ? 0 : 2)
        }
        let corpus = CommandLine.arguments[2]
        try Files.createFolder(corpus)
        for (number, example) in try target.examples().enumerated() {
            try Files.replace("\(corpus)/example-\(number)", with: example)
        }
        // libFuzzer takes the target's name for the program's.
        var count = CommandLine.argc - 1
        var arguments = CommandLine.unsafeArgv + 1
        exit(runDriver(&count, &arguments) { testOneInput($0, $1) })
    }
}

// libFuzzer's C interface, for which the toolchain has no module.

@_silgen_name("LLVMFuzzerRunDriver")
private func runDriver(
    _ count: UnsafeMutablePointer<Int32>,
    _ arguments: UnsafeMutablePointer<UnsafeMutablePointer<UnsafeMutablePointer<CChar>?>>,
    _ test: @convention(c) (UnsafeRawPointer, Int) -> Int32
) -> Int32

@_cdecl("LLVMFuzzerTestOneInput")
func testOneInput(_ bytes: UnsafeRawPointer, _ count: Int) -> Int32 {
    do {
        _ = try Fuzzer.target?.check(Data(bytes: bytes, count: count))
        return 0
    } catch {
        fatalError("\(error)")
    }
}
