from hvti_assets.cli.main import main

main(prog_name="hvti")
