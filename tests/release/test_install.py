"""release/install.sh: as a release publishes it, in a clone, and in the Action."""

import filecmp
import os
import shutil

from published import ARCHIVE, BINARY, TAG, TARGET, VERSION, ReleaseTest

OTHER_TARGET = "aarch64-apple-darwin"


class Published(ReleaseTest):
    def install(self, *arguments, status=0):
        script = (self.releases / self.latest / "install.sh").read_text()
        return self.execute(
            "sh", "-s", "--", "--prefix", self.prefix, *arguments, stdin=script, status=status
        )

    def refuses(self, reason, *arguments):
        """It neither builds, nor touches what is installed, nor leaves anything behind."""
        (self.prefix / "bin").mkdir(parents=True, exist_ok=True)
        (self.prefix / "bin/clusterplan").write_text("the old one")
        self.assertIn(reason, self.install(*arguments, status=1))
        self.assertEqual(os.listdir(self.prefix / "bin"), ["clusterplan"])
        self.assertEqual((self.prefix / "bin/clusterplan").read_text(), "the old one")
        self.assertEqual(self.builds(), "")

    def test_the_real_binary_is_installed_and_plans(self):
        self.publish(real=True)
        self.assertIn("Add that folder to PATH", self.install())
        binary = self.prefix / "bin/clusterplan"
        self.assertTrue(filecmp.cmp(binary, BINARY, shallow=False))
        self.execute(binary, "init")
        self.assertIn("to add", self.execute(binary, "plan", "--simulate"))
        self.assertEqual(self.builds(), "")

    def test_the_latest_is_the_default_and_replaces_another_by_a_rename(self):
        self.publish("v7.0.0-rc.1")
        self.publish("v7.0.0")
        for spelling in ("v7.0.0-rc.1", "7.0.0-rc.1"):
            self.install(spelling)
            self.assertEqual(self.installed(), "7.0.0-rc.1")
        with open(self.prefix / "bin/clusterplan") as running:
            self.install()
            self.assertIn("7.0.0-rc.1", running.read())
        self.assertEqual(self.installed(), "7.0.0")

    def test_a_user_gets_it_in_their_home(self):
        self.program("id", "#!/bin/sh\necho 1000\n")
        self.execute("sh", self.publish() / "install.sh")
        self.prefix = self.home / ".local"
        self.assertEqual(self.installed(), VERSION)

    def test_a_glibc_archive_serves_where_there_is_no_musl_one(self):
        self.publish(target=TARGET.replace("musl", "gnu"))
        self.install()
        self.assertEqual((self.installed(), self.builds()), (VERSION, ""))

    def test_a_mac_gets_its_own_archive(self):
        self.publish(target=OTHER_TARGET)
        self.program(
            "uname", '#!/bin/sh\nif [ "$1" = -s ]; then echo Darwin; else echo arm64; fi\n'
        )
        self.install()
        self.assertEqual((self.installed(), self.builds()), (VERSION, ""))

    def test_a_wrong_sum(self):
        archive = self.publish() / ARCHIVE
        # Still an archive that would unpack.
        archive.write_bytes(archive.read_bytes() + bytes(512))
        self.refuses("does not have the sum")

    def test_an_archive_without_a_sum(self):
        self.publish(target=OTHER_TARGET)
        sums = self.publish() / "SHA256SUMS"
        sums.write_text(
            "".join(line for line in sums.read_text().splitlines(True) if ARCHIVE not in line)
        )
        self.refuses(f"no sum for {ARCHIVE}")

    def test_sums_that_are_a_web_page(self):
        (self.publish() / "SHA256SUMS").write_text("<html>Sign in</html>")
        self.refuses("lists no archive")

    def test_a_download_that_is_cut_short_or_fails(self):
        self.publish()
        for name in (ARCHIVE, "SHA256SUMS"):
            self.cut_short, self.failing = [name], []
            self.refuses("cannot download")
            self.cut_short, self.failing = [], [name]
            self.refuses("HTTP 503")

    def test_a_listed_archive_that_is_gone(self):
        (self.publish() / ARCHIVE).unlink()
        self.refuses("is listed, but is not there")

    def test_a_version_that_was_never_released(self):
        self.publish()
        self.refuses("has no release v9.9.9", "9.9.9")

    def test_a_script_that_is_cut_short_does_nothing(self):
        script = (self.publish() / "install.sh").read_text()
        self.program("id", "#!/bin/sh\necho 1000\n")
        self.execute("sh", stdin=script[: script.rindex(' "$@"')], status=2)
        self.assertEqual(self.requests, [])

    def test_a_platform_without_an_archive_builds_that_release(self):
        self.publish(target=OTHER_TARGET)
        self.assertIn("has no archive for", self.install())
        self.assertRegex(
            self.builds(), rf"^install --locked .* --git {self.address} --tag {TAG} clusterplan\n$"
        )
        self.assertEqual(self.installed(), VERSION)

    def test_a_build_that_fails_or_is_another_version_is_not_installed(self):
        self.publish("v7.0.0", OTHER_TARGET)
        self.assertIn(f"the binary of v7.0.0 is clusterplan {VERSION}", self.install(status=1))
        self.program("cargo", "#!/bin/sh\nexit 101\n")
        self.install(status=101)
        (self.path / "cargo").unlink()
        self.assertIn("needs Rust's cargo", self.install(status=1))
        self.assertEqual(os.listdir(self.prefix / "bin"), [])

    def test_bad_arguments(self):
        self.publish()
        for arguments in (["--prefix"], ["--help"], ["1/../2"], ["1", "2"], ["--ref", "main"]):
            self.assertIn("usage:", self.install(*arguments, status=2))
        self.assertEqual(self.requests, [])


class Clone(ReleaseTest):
    def install(self, *arguments, **options):
        return self.execute(
            self.source / "release/install.sh", "--prefix", self.prefix, *arguments, **options
        )

    def origin(self, url):
        self.execute("git", "init", "-q", self.source)
        self.execute("git", "-C", self.source, "config", "remote.origin.url", url)

    def test_the_address_is_the_origin_unless_it_is_set(self):
        self.publish("v7.0.0")
        self.origin(f"{self.address}.git")
        self.install()
        self.assertEqual(self.installed(), "7.0.0")
        self.publish("v7.0.1")
        self.origin(f"{self.server_url}/a/fork")
        self.install(CLUSTERPLAN_REPOSITORY=f"{self.address}/")
        self.assertEqual((self.installed(), self.builds()), ("7.0.1", ""))

    def test_each_form_of_origin_becomes_a_web_address_without_its_login(self):
        self.program("curl", '#!/bin/sh\necho "$*" >"$HOME/curl.log"\nprintf 404\n')
        for start in (
            "git@git.invalid:",
            "ssh://git@git.invalid:2222/",
            "https://ada:hunter2@git.invalid/",
        ):
            self.origin(f"{start}team/clusterplan.git")
            said = self.install() + (self.home / "curl.log").read_text()
            self.assertIn(
                " https://git.invalid/team/clusterplan/releases/latest/download/SHA256SUMS", said
            )
            self.assertNotIn("hunter2", said)
        for address in ("https://ada:hunter2@git.invalid/a/b", "team/clusterplan"):
            self.assertNotIn("hunter2", self.install(CLUSTERPLAN_REPOSITORY=address, status=1))

    def test_without_a_release_it_builds_itself(self):
        self.assertIn("this copy has no release", self.install())
        for url in ("/srv/clusterplan.git", self.address):
            self.origin(url)
            self.assertIn("has no release", self.install())
        self.assertEqual(self.builds().count(f"--path {self.source}/release/../cli\n"), 3)
        self.assertEqual(self.installed(), VERSION)

    def test_it_does_not_build_itself_for_a_named_version_or_a_failing_server(self):
        self.origin(self.address)
        self.assertIn(f"has no release {TAG}", self.install(TAG, status=1))
        self.failing = ["SHA256SUMS"]
        self.assertIn("HTTP 503", self.install(status=1))
        self.assertEqual(self.builds(), "")


class Action(ReleaseTest):
    def install(self, ref, folder=None, status=0):
        self.action = self.home / "_actions/team/clusterplan" / (folder or ref)
        shutil.rmtree(self.action, ignore_errors=True)
        self.copy_source(self.action)
        self.prefix = self.home / "clusterplan.tmp/clusterplan"
        return self.execute(
            "bash",
            self.action / "action/install.sh",
            status=status,
            ACTION_REF=ref,
            ACTION_REPOSITORY="team/clusterplan",
            GITHUB_ACTION_PATH=self.action,
            GITHUB_PATH=self.home / "github-path",
            GITHUB_SERVER_URL=self.server_url,
            RUNNER_TEMP=self.prefix.parent,
        )

    def assert_built_itself(self):
        self.assertTrue(
            self.builds().endswith(f"--path {self.action}/release/../cli\n"), self.builds()
        )

    def test_a_tag_gets_its_own_release_and_not_the_latest(self):
        self.publish()
        self.publish("v7.0.0")
        self.install(TAG)
        self.assertEqual((self.installed(), self.builds()), (VERSION, ""))
        self.assertEqual((self.home / "github-path").read_text(), f"{self.prefix}/bin\n")

    def test_any_other_ref_builds_the_actions_source(self):
        self.publish()
        self.publish("v7.0.0")
        # The last two: a local action, and one inside another action, whose ref GitHub then gives.
        for ref, folder in [
            ("main", None),
            ("ab" * 20, None),
            ("v7.0.0", None),
            ("", "local"),
            (TAG, "inner"),
        ]:
            self.install(ref, folder)
            self.assert_built_itself()
        self.assertEqual(self.requests, [])

    def test_a_tag_without_a_release_or_an_archive_builds_the_actions_source(self):
        self.install(TAG)
        self.assert_built_itself()
        self.publish(target=OTHER_TARGET)
        self.assertIn("has no archive for", self.install(TAG))
        self.assert_built_itself()

    def test_a_wrong_sum_fails_the_job(self):
        (self.publish() / ARCHIVE).write_text("something else")
        self.assertIn("does not have the sum", self.install(TAG, status=1))
        self.assertEqual((os.listdir(self.prefix / "bin"), self.builds()), ([], ""))

    def test_one_on_the_path_is_used_and_named(self):
        self.program("clusterplan", "#!/bin/sh\necho clusterplan 6.0.0\n")
        self.assertIn("clusterplan 6.0.0", self.install(TAG))
        self.assertEqual((self.requests, self.builds()), ([], ""))
