import FoundationEssentials
import Testing

@testable import NetQueueCommand

private func parse(_ line: String) throws(UsageError) -> (Command, Arguments) {
    try CommandLineParser.parse(line.split(separator: " ").map { Data($0.utf8) })
}

/// The command, its options and its operands, in one spelling.
private func normalized(_ line: String) throws -> String {
    let (command, arguments) = try parse(line)
    let options = arguments.given.map { "\($0.option.name)=\(String(decoding: $0.value, as: UTF8.self))" }
    return ([command.name] + options + arguments.operands).joined(separator: " ")
}

@Suite struct CommandLineParserTests {
    @Test(arguments: [
        ("send -sSXPOST u", "send silent= show-error= request=POST u"),
        ("send u --lane=a=b -d -x", "send lane=a=b data=-x u"),
        ("send -d --help u", "send data=--help u"),
        ("--socket s cache list", "cache list socket=s"),
        ("cache --socket=s list --json", "cache list socket=s json="),
        ("send --json {} u", "send json={} u"),
        ("import -- -f", "import -f"),
        ("import -", "import -"),
        ("cache list -h --nonsense", "help cache list"),
        ("send -V", "version"),
        ("send -sf --no-silent --url u", "send fail= u"),
    ])
    func readsAsCurlDoes(line: String, meaning: String) throws { #expect(try normalized(line) == meaning) }

    @Test(arguments: [
        ("stauts", "did you mean status?"),
        ("cred list", "did you mean credential?"),
        ("cache lst", "did you mean cache list?"),
        ("cache", "cache needs one of: list, clear"),
        ("send --lnae x u", "did you mean --lane?"),
        ("send -x POST u", "did you mean -X?"),
        ("send -k u", "ca_file"),
        ("--lane x send u", "belongs after the command"),
        ("send u --lane", "--lane needs a value"),
        ("send --wait=1 u", "--wait takes no value"),
        ("send --no-fail=1 u", "unknown option \"--no-fail\""),
        ("send", "send needs TARGET"),
        ("list --format yaml", "one of text, json"),
    ])
    func explainsMistakes(line: String, advice: String) {
        let error = #expect(throws: UsageError.self) { try parse(line) }
        #expect(error?.message.contains(advice) == true, "\(error?.message ?? "")")
    }

    @Test func doesNotEchoASecretGivenAsAnArgument() {
        let error = #expect(throws: UsageError.self) { try parse("credential set shop --bearer hunter2") }
        #expect(error?.message.contains("hunter2") == false)
    }

    @Test func noCommandSpellsTwoOptionsAlike() {
        for command in Command.all {
            let spellings = command.options.flatMap(\.spellings)
            #expect(Set(spellings).count == spellings.count, "\(command.name)")
        }
    }

    @Test func helpFitsEightyColumns() {
        for words in [[]] + Command.all.map(\.words) {
            #expect(Help.page(for: words, width: 80).filter { $0.width > 80 }.map(\.text) == [])
        }
    }
}
